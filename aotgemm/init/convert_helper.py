"""The helper `convert`, for the ops that cannot take a model's activations as they are.

Weights with act-order need the columns in another order, and packed weights take no fp32.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from aotgemm.init.weights.formats import Format
from aotgemm.ir.dtypes import Dtype


def convert_helpers(formats: Sequence[Format], activations: Dtype) -> dict[str, str]:
    """Maps the helper's name to the text that follows `helper:` in the spec. All packed weights of
    a model take the same type of A, or quantize that type, so one helper serves them all."""
    for format in formats:
        if format.act_order or _takes_another_type(format, activations):
            a_type = replace(format, a_scaling="none").a_type(activations)
            return {"convert": f"convert, from: {activations}, to: {a_type}"}
    return {}


def convert_notes(formats: Sequence[Format], activations: Dtype) -> Iterator[str]:
    """Yields the spec's comment on converting fp32 inputs. Those on act-order are elsewhere."""
    for format in formats:
        if _takes_another_type(format, activations):
            yield (
                f"Packed weights take no {activations} activations, so their ops read "
                f"{format.a_type(activations)} and write {activations}. Pass each such op's input "
                "through the helper convert, even if it is another op's result."
            )
            return


def _takes_another_type(format: Format, activations: Dtype) -> bool:
    """A quantized A does not count, as its quantizer reads the activations' type."""
    return format.a_scaling == "none" and format.a_type(activations) != activations
