"""Checks that a dtype's weight format goes with its type of A, group size and zero points."""

from aotgemm.ir.dtypes import FLOATS, FP8, ONLY_PACKED, Dtype
from aotgemm.ir.packing import FORMATS, Packing, formats_by_a_type
from aotgemm.ir.weight_formats import microscaled
from aotgemm.spec.section import BadKeyError


def check_microscaled(a: Dtype, w: Dtype, quantizer_input: Dtype, is_scaled: bool) -> None:
    """Raises BadKeyError for a key that does not go with a microscaled A."""
    (weights,) = [name for name, format in microscaled.FORMATS.items() if a in format.a_types]
    if w != weights:
        raise BadKeyError("w", f"an a of {a} needs a w of {weights}")
    if is_scaled:
        raise BadKeyError("scaling", f"{a} always has block scales; leave 'scaling' out")
    if quantizer_input not in FLOATS:
        raise BadKeyError("d", f"with a d of {quantizer_input}, an a of {a} needs quantize_from")


def check_weight_options(w: Dtype, packing: Packing | None, has_zero_points: bool) -> None:
    """Raises BadKeyError for the key that is wrong. Plain weights have no `packing`."""
    takes_zero_points = packing and w in FORMATS and FORMATS[w].takes_zero_points
    if has_zero_points and not takes_zero_points:
        raise BadKeyError("zero_points", f"zero_points needs {_weights_with_zero_points()}")
    if not packing:
        return
    if w not in FORMATS:
        raise BadKeyError("group_size", f"group_size needs a w of {', '.join(FORMATS)}")

    a = packing.scale_type
    by_a_type = formats_by_a_type(w)
    if a not in by_a_type:
        raise BadKeyError("a", f"packed {w} weights need an a of {' or '.join(by_a_type)}")
    weight_format = by_a_type[a]
    weights = f"{w} with an a of {a}" if a in FP8 else w
    if packing.group_size not in weight_format.group_sizes:
        sizes = ", ".join(str(size or "row") for size in weight_format.group_sizes)
        raise BadKeyError("group_size", f"group_size for {weights} can be {sizes}")
    if has_zero_points and not weight_format.takes_zero_points:
        raise BadKeyError("zero_points", f"{weights} takes no zero points")


def _weights_with_zero_points() -> str:
    """Lists the weights that can have zero points, for an error message."""
    names = [name for name, weight_format in FORMATS.items() if weight_format.takes_zero_points]
    return ", or ".join(
        name if name in ONLY_PACKED else f"{name} with a group_size" for name in names
    )
