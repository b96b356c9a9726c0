"""Spells an epilogue as the text by which a program finds its op in the library's table.

An example is `gather,bias?,gate(silu(min(gate,7))*(up+1))`. Programs hold such texts, so the
spelling of an epilogue must never change. docs/run-time.md has the rules, and
templates/runtime/steps.c compares two texts.
"""

from collections.abc import Callable, Sequence

from aotgemm.ir.compose import StepError
from aotgemm.ir.program import Program
from aotgemm.spec.schema import StepEntry

ProgramOf = Callable[[Sequence[StepEntry]], Program]

# These steps only move rows, so an op computes the same wherever its spec lists them.
_FIXED_PLACES: dict[str | None, int] = {"gather": -1, "scatter": 1}


def steps_text(steps: Sequence[StepEntry], program_of: ProgramOf) -> str:
    """`program_of` composes any epilogue in the op's dtype and batching."""
    steps = _without_default_options(steps, program_of)
    in_order = sorted(steps, key=lambda step: _FIXED_PLACES.get(step.step, 0))
    return ",".join(_step_text(step) for step in in_order)


def _options(step: StepEntry) -> dict[str, object]:
    """The keys that the step gives a value, by the names that they have in `StepEntry`."""
    options = {"rename": step.rename, "dtype": step.dtype, **step.options}
    return {key: value for key, value in options.items() if value is not None}


def _without_default_options(steps: Sequence[StepEntry], program_of: ProgramOf) -> list[StepEntry]:
    """Drops each option that does not change the program, so that equal ops get equal texts."""
    program = program_of(steps)
    kept = list(steps)
    for index, step in enumerate(steps):
        for key in _options(step):
            trial = kept.copy()
            trial[index] = kept[index].model_copy(update={key: None})
            try:
                if program_of(trial) == program:
                    kept = trial
            except StepError:
                continue  # The step cannot do without this option.
    return kept


def _step_text(step: StepEntry) -> str:
    arguments = []
    if step.step:
        name = step.step
    else:
        name = "expr" if step.gate is None else "gate"
        formula = step.gate or step.expr or ""
        arguments.append("".join(formula.split()))
        arguments += [f"{operand}:{kind}" for operand, kind in sorted(step.operands.items())]

    options = {"as" if key == "rename" else key: value for key, value in _options(step).items()}
    for key, value in sorted(options.items()):
        arguments.append(f"{key}={'true' if value is True else value}")

    text = f"{name}({','.join(arguments)})" if arguments else name
    return f"{text}?" if step.optional else text
