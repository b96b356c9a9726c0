"""`bench`'s roofline and the cost model agree with each other, and with NVIDIA's data sheets."""

from types import SimpleNamespace

import pytest
from support import write_spec

from aotgemm.ir.archs import ARCHS, PTX
from aotgemm.ir.operand import Shape
from aotgemm.measure import timing
from aotgemm.spec.resolve import read_spec

# The card that stands for each architecture, and its dense bf16 TFLOPS with fp32 sums.
CARDS = {
    80: ("NVIDIA A100-SXM4-80GB", 312),
    86: ("NVIDIA A40", 149.7),
    89: ("NVIDIA L40S", 362),
    90: ("NVIDIA H100 80GB HBM3", 989),
    100: ("NVIDIA B200", 2250),
    103: ("NVIDIA B300", 2250),
    120: ("NVIDIA GeForce RTX 5090", 209.5),
    121: ("NVIDIA GB10", 125),
}


@pytest.fixture
def roofline_tflops(tmp_path, monkeypatch):
    (op,) = read_spec(write_spec(tmp_path)).ops
    shape = Shape(1000, 1000, 1000)
    case = SimpleNamespace(op=op, shape=shape, rows=[range(shape.m)], matrices={})

    def on(arch, name, sms, gigahertz):
        card = SimpleNamespace(
            arch=arch, name=name, sms=sms, hertz=gigahertz * 1e9, dram_bytes_per_s=1e12
        )
        monkeypatch.setattr(timing, "gpu", lambda: card)
        return 2 * shape.m * shape.n * shape.k / timing.roofline_us(case) / 1e6

    return on


@pytest.mark.parametrize("arch", [arch for arch in ARCHS if arch != PTX])
def test_both_have_the_data_sheets_rate(roofline_tflops, arch):
    name, quoted = CARDS[arch]
    gigahertz = ARCHS[arch].gigahertz
    operations = ARCHS[arch].peak_operations / (2 if ARCHS[arch].is_geforce else 1)
    modelled = operations * ARCHS[arch].sms * gigahertz / 1000
    # They take different clocks for an H100, which slows down under load.
    assert roofline_tflops(arch, name, ARCHS[arch].sms, gigahertz) == pytest.approx(modelled, 0.08)
    assert modelled == pytest.approx(quoted, 0.08)


@pytest.mark.parametrize(
    ("arch", "name", "sms", "gigahertz", "quoted"),
    [
        (86, "NVIDIA GeForce RTX 3090", 82, 1.695, 71),
        (89, "NVIDIA GeForce RTX 4090", 128, 2.52, 165.2),
        (89, "NVIDIA L40", 142, 2.49, 181),
        (90, "NVIDIA H100 80GB HBM3", 132, 1.98, 989),
    ],
)
def test_the_roofline_of_a_card(roofline_tflops, arch, name, sms, gigahertz, quoted):
    assert roofline_tflops(arch, name, sms, gigahertz) == pytest.approx(quoted, 0.01)
