"""A quantization scheme, which gives each matrix a format by its name and its kind.

quantizers.py builds a scheme from a model's settings.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from aotgemm.errors import InputError
from aotgemm.init.weights.formats import Format
from aotgemm.init.weights.patterns import TOO_SLOW, Patterns
from aotgemm.init.weights.time_limit import TimeLimit, TooSlowError

# The kind matters because quantizers leave a head or a router alone unless they are told otherwise.
MatrixKind = Literal["linear", "expert", "head", "router"]

# The allowances for looking up one name. Each is about ten times what an ordinary look-up takes.
_SECONDS_FOR_A_NAME = 200e-6
_SECONDS_FOR_A_PATTERN = 10e-6


class Rule(NamedTuple):
    modules: Patterns
    format: Format | None  # None leaves these modules unquantized


@dataclass
class Scheme:
    rules: list[Rule] = field(default_factory=list)  # the first rule that matches counts
    default: Format | None = None  # for the matrices that no rule matches
    default_kinds: tuple[MatrixKind, ...] = ("linear", "expert")  # those that `default` applies to
    ignored: Patterns | None = None  # these stay unquantized, whatever the rules say
    named_experts: tuple[int, ...] = ()  # the indices of the experts that the settings mention
    reads_e8m0_scales: bool = False  # 8-bit tensors may have scales that are exponents alone
    quantizes_activations: bool = False  # --quantize-activations is implied
    source: str = ""  # the file that has the settings
    pattern_count: int = 0  # in `rules` and `ignored` together
    time_limit: TimeLimit = field(default_factory=TimeLimit)

    def format_of(self, names: Sequence[str], kind: MatrixKind) -> Format | None:
        """Returns a matrix's format, or None if it is not quantized. `names` are all the names that
        its module may have."""
        allowance = _SECONDS_FOR_A_NAME + self.pattern_count * _SECONDS_FOR_A_PATTERN
        try:
            with self.time_limit.running(len(names) * allowance):
                return self._look_up(names, kind)
        except TooSlowError:
            raise InputError(f"{self.source}: {TOO_SLOW}") from None

    def _look_up(self, names: Sequence[str], kind: MatrixKind) -> Format | None:
        if self.ignored and self.ignored.match_any(names):
            return None
        for rule in self.rules:
            if rule.modules.match_any(names):
                return rule.format
        return self.default if kind in self.default_kinds else None
