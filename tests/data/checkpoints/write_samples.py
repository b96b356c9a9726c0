"""Writes samples.npz with each format's own library. The tests only read that file.

It was run with gptqmodel 7.7.0, autoawq 0.2.9, compressed-tensors 0.21.0, nvidia-modelopt 0.49.0,
transformers 5.27.1, gguf 0.19.0 and torch 2.13. A sample has the checkpoint's tensors, its
`weights`, and for integers the `steps` between their codes and their `zero_points`.
"""

from pathlib import Path
from types import SimpleNamespace

import gguf
import numpy as np
import torch
from awq.modules.linear.gemm import WQLinear_GEMM
from compressed_tensors.compressors import NVFP4PackedCompressor, PackedQuantizationCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from compressed_tensors.quantization.quant_scheme import preset_name_to_scheme
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module
from modelopt.torch.quantization.qtensor.nvfp4_tensor import NVFP4QTensor
from transformers.integrations.mxfp4 import _convert_moe_packed_tensors

N, K = 32, 256


def every(count, *shape):
    """Returns a tensor that holds all numbers below `count` equally often, in a random order."""
    assert np.prod(shape) >= count
    return (torch.randperm(int(np.prod(shape))) % count).view(shape)


class Integers:
    """Weights with every code and every zero point, which the libraries' packers are given."""

    def __init__(self, bits, group, symmetric):
        size = N, K // group
        self.scales = (torch.rand(size) / 50 + 0.002).half().float()
        self.zeros = torch.full(size, 2 ** (bits - 1)) if symmetric else every(2**bits, *size)
        steps = self.scales.repeat_interleave(group, 1)
        zeros = self.zeros.repeat_interleave(group, 1)
        weights = (every(2**bits, N, K) - zeros) * steps
        self.linear = torch.nn.Linear(K, N, bias=False)
        self.linear.weight.data = weights.clone()
        self.facts = {"weights": weights, "steps": steps, "zero_points": zeros.to(torch.uint8)}


def gptq(bits, group, symmetric=False, version=1):
    integers = Integers(bits, group, symmetric)
    group_size = -1 if group == K else group
    layer = TorchLinear(
        bits, group_size, symmetric, False, in_features=K, out_features=N, bias=False
    )
    layer.pack_original(
        integers.linear, integers.scales, integers.zeros.float(), torch.arange(K).int() // group
    )
    if version == 1:
        convert_gptq_v2_to_v1_format_module(
            layer, SimpleNamespace(bits=bits, pack_dtype=torch.int32)
        )
    tensors = {"codes": layer.qweight, "scales": layer.scales, "zeros": layer.qzeros}
    return integers.facts | tensors | {"g_idx": layer.g_idx}


def awq():
    integers = Integers(4, 128, symmetric=False)
    layer = WQLinear_GEMM.from_linear(
        integers.linear, 4, 128, scales=integers.scales.T, zeros=integers.zeros.T
    )
    return integers.facts | {"codes": layer.qweight, "scales": layer.scales, "zeros": layer.qzeros}


def compressed(bits, group, symmetric):
    integers = Integers(bits, group, symmetric)
    args = QuantizationArgs(num_bits=bits, strategy="group", group_size=group, symmetric=symmetric)
    zeros = (integers.zeros - 2 ** (bits - 1)).to(torch.int8)
    state = {
        "weight": integers.facts["weights"],
        "weight_scale": integers.scales,
        "weight_zero_point": zeros,
    }
    saved = PackedQuantizationCompressor.compress(
        state, QuantizationScheme(targets=[], weights=args)
    )
    tensors = {"codes": saved["weight_packed"], "scales": saved["weight_scale"]}
    return integers.facts | tensors | ({} if symmetric else {"zeros": saved["weight_zero_point"]})


def wide_weights():
    """Returns weights whose groups differ so much in magnitude that some NVFP4 scales are
    subnormal."""
    return torch.randn(N, K) * 2 ** -(torch.rand(N, K // 16) * 18).repeat_interleave(16, 1)


def compressed_nvfp4():
    weights = wide_weights()
    second = 448 * 6 / weights.abs().max()
    scales = (weights.view(N, -1, 16).abs().amax(2) / 6 * second).clamp(2**-9, 448)
    scales = scales.to(torch.float8_e4m3fn).float()
    state = {"weight": weights, "weight_scale": scales, "weight_global_scale": second[None]}
    saved = NVFP4PackedCompressor.compress(state, preset_name_to_scheme("NVFP4A16", []))
    values = unpack_fp4_from_uint8(saved["weight_packed"], N, K, torch.float32)
    return {
        "weights": values * saved["weight_scale"].float().repeat_interleave(16, 1) / second,
        "codes": saved["weight_packed"],
        "scales": saved["weight_scale"].view(torch.uint8),
        "global_scale": saved["weight_global_scale"],
    }


def modelopt_nvfp4():
    tensor, scales, second = NVFP4QTensor.quantize(wide_weights() * 3, 16)
    return {
        "weights": tensor.dequantize(scale=scales, double_scale=second, block_sizes={-1: 16}),
        "codes": tensor._quantized_data,
        "scales": scales.view(torch.uint8),
        "global_scale": second.view(1),
    }


def gpt_oss_mxfp4():
    """transformers can only read this format, so the bytes are random."""
    blocks = every(256, 1, N, K // 32, 16).byte()
    scales = (110 + every(24, 1, N, K // 32)).byte()
    weights = _convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)[0].T
    return {"weights": weights, "codes": blocks[0], "scales": scales[0]}


def torch_e4m3():
    codes = every(256, N, K).byte()
    scales = (torch.rand(2, 2) / 100).bfloat16().float()
    codes[codes & 127 == 127] = 0  # NaN
    spread = scales.repeat_interleave(16, 0).repeat_interleave(128, 1)
    weights = codes.view(torch.float8_e4m3fn).float() * spread
    return {"weights": weights, "codes": codes, "scales": scales}


def gguf_written(name):
    kind = gguf.GGMLQuantizationType[name]
    blocks = gguf.quantize((torch.rand(N, K) - 0.5).numpy(), kind)
    sample = {"weights": gguf.dequantize(blocks, kind), "codes": blocks}
    if name != "MXFP4":
        scales = blocks.reshape(N, K // 32, -1)[:, :, :2].copy().view(np.float16)[:, :, 0]
        sample["steps"] = scales.repeat(32, 1)
    return sample


def gguf_k_quant(name, place, factors):
    """The Python package can only read these, so the bytes are random. The fp16 factors have so few
    bits that each product with a sub-block's scale is a bf16."""
    kind = gguf.GGMLQuantizationType[name]
    blocks = every(256, N, gguf.GGML_QUANT_SIZES[kind][1]).byte().numpy()
    halves = np.outer(2.0 ** -(np.arange(N) % 5 + 8), factors).astype(np.float16)
    blocks[:, place : place + 2 * len(factors)] = halves.view(np.uint8)
    return {"weights": gguf.dequantize(blocks, kind), "codes": blocks}


if __name__ == "__main__":
    torch.manual_seed(0)
    samples = {
        "gptq_symmetric": gptq(4, 128, symmetric=True),
        "gptq_v1": gptq(4, 64),
        "gptq_v2": gptq(4, 64, version=2),
        "gptq_row": gptq(4, K),
        "gptq_8": gptq(8, 32),
        "awq": awq(),
        "compressed_symmetric": compressed(4, 128, symmetric=True),
        "compressed_zeros": compressed(4, 64, symmetric=False),
        "compressed_8": compressed(8, 128, symmetric=True),
        "compressed_nvfp4": compressed_nvfp4(),
        "modelopt_nvfp4": modelopt_nvfp4(),
        "gpt_oss_mxfp4": gpt_oss_mxfp4(),
        "torch_e4m3": torch_e4m3(),
        **{name: gguf_written(name) for name in ("Q4_0", "Q8_0", "MXFP4")},
        **{name: gguf_k_quant(name, 0, (1.5, 0.75)) for name in ("Q4_K", "Q5_K")},
        "Q6_K": gguf_k_quant("Q6_K", 208, (-1,)),
    }
    arrays = {
        f"{name}/{key}": np.ascontiguousarray(value)
        for name, sample in samples.items()
        for key, value in sample.items()
    }
    np.savez_compressed(Path(__file__).with_name("samples.npz"), **arrays)
