"""Runs 4-bit weights on Humming, which is the package humming-kernels."""

import json
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from torch_harness import BF16, Calls, FourBitExperts, FourBitWeights, TensorCopies

DENSE = "dense"
# Humming has two layouts for experts. In the first, A and D are in the tokens' order, and a list
# says which rows each expert takes. In the second, their rows are sorted by expert, as ours are.
INDEXED = "indexed"
CONTIGUOUS = "grouped_contiguous"
# Humming compiles the kernels of one request side by side, but a request has only a few.
REQUESTS_AT_ONCE = 8


def checkpoint_of(w: FourBitWeights | FourBitExperts) -> tuple[dict, dict[str, torch.Tensor]]:
    """Returns the quantization config and the tensors that Humming loads these weights from."""
    if w.kind == "mxfp4":
        tensors = {"weight_scale": w.scales, "weight": w.codes.view(torch.uint8)}
        return {"quant_method": "mxfp4"}, tensors
    expert_axis = w.codes.shape[:-2]  # It is empty for a single matrix.
    tensors = {
        "qweight": w.codes.mT.contiguous(),
        "scales": w.scales.mT.contiguous(),
        # GPTQ stores the zero point 8 as 7.
        "qzeros": torch.full((*expert_axis, w.k // 128, w.n // 8), 0x77777777, dtype=torch.int32),
    }
    return {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True}, tensors


def compute_config(layout: str) -> str | None:
    return None if layout == DENSE else json.dumps({"gemm_type": layout})


class Humming:
    """Some weights as Humming holds them, with the kernel that its heuristic chooses for each M.

    With experts, M counts the rows of all of them. A dense product runs with and without dependent
    launch. Experts have two layouts to compile already, so they run only with it.
    """

    def __init__(
        self, w: FourBitWeights | FourBitExperts, all_m: Sequence[int], fp8: bool = False
    ) -> None:
        """With `fp8`, the activations are e4m3, with a scale for each row."""
        from humming.layer import HummingLayer

        self.layouts = (INDEXED, CONTIGUOUS) if w.experts else (DENSE,)
        self.pdl_choices = (True,) if w.experts else (False, True)
        self.tunings: dict[str, dict[tuple[int, bool], dict]] = {}  # by layout, then by M and PDL
        config, tensors = checkpoint_of(w)
        with torch.device("cpu"):
            self.layer = HummingLayer(
                shape_n=w.n,
                shape_k=w.k,
                num_experts=w.experts,
                weight_config=config,
                input_config={"dtype": "float8e4m3"} if fp8 else None,
                torch_dtype=BF16,
            ).cuda()
            self.layer.load_from_tensors(tensors)
            self.layer.transform()
            for layout in self.layouts:
                self.tunings[layout] = {
                    (m, pdl): self._chosen_tuning(layout, m) | {"use_pdl": pdl}
                    for m in all_m
                    for pdl in self.pdl_choices
                }

    def _chosen_tuning(self, layout: str, m: int) -> dict:
        from humming.tune import get_heuristics_config

        config = self.layer.humming_config
        if layout != DENSE:
            # Humming fills its table by asking this for many values of M, among which are the
            # powers of two. For experts, the whole table would take seconds.
            return get_heuristics_config(config, shape_m=m, gemm_type=layout)
        table = get_heuristics_config(config)
        return next(tuning for low, high, tuning in table if low < m <= high)

    def compile(self, layout: str = DENSE) -> None:
        from humming.kernel.humming import HummingKernel

        # It compiles the kernels of a table like its own, so each tuning gets a made-up range of M.
        table = [[i, i + 1, tuning] for i, tuning in enumerate(self.tunings[layout].values())]
        layer_config = self.layer.humming_config.to_str()
        with torch.device("cpu"):
            HummingKernel.prepare_kernels(layer_config, compute_config(layout), table)

    def tile_rows(self, layout: str, m: int) -> int:
        """Returns the rows of a tile, to which the indexed layout's lists pad each expert."""
        return self.tunings[layout][m, True]["block_shape"][0]

    def contestant(self, share_read: float = 1) -> Callable[..., Calls]:
        """Returns a function that takes A, D, the layout and further arguments of
        `humming_forward`, and returns the calls to time. `share_read` is as in TensorCopies."""
        from humming.forward import humming_forward

        layer = self.layer
        names = [
            name
            for name in ("weight", "weight_scale", "zero_point", "weight_scale_2")
            if getattr(layer, name, None) is not None
        ]
        tensors = [getattr(layer, name).data for name in names]
        copies = TensorCopies(*tensors, share_read=share_read)

        def run(a: torch.Tensor, d: torch.Tensor, **arguments: Any) -> None:
            weights = dict(zip(names, copies.next(), strict=True))
            humming_forward(
                layer.humming_config, a, outputs=d, locks=layer.locks, **weights, **arguments
            )

        def calls(a: torch.Tensor, d: torch.Tensor, layout: str = DENSE, **arguments: Any) -> Calls:
            name = "humming" if layout == DENSE else f"humming {layout}"
            return {
                f"{name} pdl={pdl}": partial(
                    run,
                    a,
                    d,
                    compute_config=compute_config(layout),
                    tuning_config=json.dumps(self.tunings[layout][len(d), pdl]),
                    **arguments,
                )
                for pdl in self.pdl_choices
            }

        return calls


def compile_together(matrices: Iterable[Humming | None]) -> None:
    """Compiles the kernels of several matrices on all cores. It skips each None.

    This ignores errors. Humming compiles a missing kernel on its first call, so the error comes
    again there, and costs only that call.
    """
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        for matrix in filter(None, matrices):
            for layout in matrix.layouts:
                pool.submit(matrix.compile, layout)
