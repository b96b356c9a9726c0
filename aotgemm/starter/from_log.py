"""The smallest spec that serves the calls in a log of the stand-in for cuBLAS."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, get_args

from aotgemm.formats.call_log import Call, Step, Types
from aotgemm.ir.program import Layout
from aotgemm.starter.ops import numbered_name

_MOST_SHAPES, _MOST_M = 400, 12  # in the spec, which has a limit on its size; and for one N and K
_LARGEST = 2**31 - 2**16
_SHARED = ("scale", "add_c", "bias")  # an op with these also serves the calls that lack them


@dataclass
class Op:
    dtype: Types
    calls: list[Call] = field(default_factory=list)
    shared: dict[str, Step] = field(default_factory=dict)

    def takes(self, call: Call) -> bool:
        same = _fixed(call) == _fixed(self.calls[0])
        return same and all(self.shared.get(each.step, each) == each for each in call.steps)

    def add(self, call: Call) -> None:
        self.calls.append(call)
        self.shared |= {each.step: each for each in call.steps if each.step in _SHARED}

    @property
    def steps(self) -> list[str]:
        order = get_args(Step.__annotations__["step"])
        steps = {*self.shared.values(), *(self.calls[0].steps if self.calls else ())}
        return [self._spell(step) for step in sorted(steps, key=lambda s: order.index(s.step))]

    def _spell(self, step: Step) -> str:
        d = self.dtype.d
        usual = d if d in ("fp16", "bf16") and step.step in ("add_c", "bias") else "fp32"
        keys = [f"dtype: {step.dtype}"] if step.dtype not in (None, usual) else []
        if step.step == "bias" and any(step not in call.steps for call in self.calls):
            keys.append("optional: true")
        return f"{{step: {step.step}, {', '.join(keys)}}}" if keys else step.step

    @property
    def batching(self) -> str:
        own = {call.batching for call in self.calls}
        return next((each for each in ("pointers", "strided") if each in own), "none")

    @property
    def layouts(self) -> list[Layout]:
        return sorted({call.layout for call in self.calls}) or ["mk_nk"]

    def shapes(self, most: int) -> dict[tuple[int, int, int], list[int]]:
        """For the N, K and batch with the most work, some M from the least to the largest."""
        rows = defaultdict(set)
        for call in self.calls:
            if all(0 < size <= _LARGEST for size in (call.m, call.n, call.k, call.batch)):
                rows[call.n, call.k, call.batch].add(call.m)
        heaviest = sorted(rows, key=lambda key: -key[0] * key[1] * key[2] * max(rows[key]))
        return {key: _spread(sorted(rows[key])) for key in sorted(heaviest[:most])}


def _fixed(call: Call) -> tuple[Any, ...]:
    """What all the calls of an op have in common."""
    steps = [step for step in call.steps if step.step not in _SHARED]
    return call.dtype, call.batching == "pointers", steps


def _spread(values: list[int]) -> list[int]:
    return sorted({values[i * (len(values) - 1) // (_MOST_M - 1)] for i in range(_MOST_M)})


def _dtype_name(dtype: Types) -> str:
    types = dict.fromkeys((dtype.a, dtype.w, dtype.d))
    return "tf32" if dtype.precision == "tf32" else "_".join(types)


def spec_values(calls: list[Call]) -> dict[str, Any]:
    """For templates/from_log.yaml.j2."""
    ops: list[Op] = []
    for call in calls:
        if call.dtype:
            if not (op := next((each for each in ops if each.takes(call)), None)):
                ops.append(op := Op(call.dtype))
            op.add(call)
    named: dict[str, Op] = {}
    for op in ops or [Op(Types("fp32", "fp32", "fp32"))]:  # a spec needs an op
        named[numbered_name(_dtype_name(op.dtype), named)] = op
    return {
        "ops": named,
        "most_shapes": min(100, _MOST_SHAPES // len(named)),
        "solves": any(call.helper for call in calls),
        "left_out": sorted({call.function for call in calls if not (call.dtype or call.helper)}),
    }
