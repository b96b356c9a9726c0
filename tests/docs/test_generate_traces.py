"""Runs examples/generate on the stand-in driver, and follows the data through its launches."""

import json
import re

import pytest
from generate_example import EXAMPLE, save_random_model
from ruamel.yaml import YAML
from support import run
from tools import require_tools
from traces import compile_tracing_driver, trace

import aotgemm
from examples import TOOLS, build_example

pytestmark = pytest.mark.slow

LLAMA = {
    "model_type": "llama",
    "vocab_size": 520,
    "hidden_size": 256,
    "intermediate_size": 384,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e4,
}
QWEN3_MOE = LLAMA | {
    "model_type": "qwen3_moe",
    "num_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 128,
}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """The program, with the stand-in driver beside it. Its library has only Hopper's code."""
    require_tools(*TOOLS["cpp"])
    folder = tmp_path_factory.mktemp("generate")
    spec = YAML(typ="safe").load(EXAMPLE / "model.yaml")
    for group in (spec, *spec["groups"]):
        group |= {"archs": [90], "ptx": False, "fallback": False}
    for kernel in spec["kernels"]:
        kernel["file"] = str(EXAMPLE / kernel["file"])
    (folder / "model.yaml").write_text(json.dumps(spec))
    library = aotgemm.build(folder / "model.yaml", folder / "model")
    program = build_example("generate", library, "", folder / "generate")
    compile_tracing_driver(program.parent)
    return program


def generate(program, folder, config, method="bf16"):
    save_random_model(folder / "model", config, method)
    return trace([program, folder / "model", 2, 1, 5, 7], program.parent)


def arguments_of(seen, symbol):
    """The arguments of the only launch of this kernel, as numbers."""
    (launch,) = [launch for launch in seen.launches if launch.symbol == symbol]
    return launch.integers()


def has_in_a_row(arguments, expected):
    return any(arguments[at : at + len(expected)] == expected for at in range(len(arguments)))


def size_at(seen, address):
    (allocation,) = [allocation for allocation in seen.allocations if allocation.start == address]
    return len(allocation)


def test_it_links_only_the_c_and_cpp_runtimes(program, tmp_path):
    needed = re.findall(r"NEEDED.*\[(\w+)", run("readelf", "-d", program).stdout)
    assert set(needed) <= {"libstdc", "libm", "libgcc_s", "libc", "libdl", "libpthread", "ld"}
    seen = trace([program, tmp_path, 1, 1], program.parent)
    assert (seen.status, seen.messages) == (1, f"{tmp_path} has no config.json\n")


@pytest.mark.parametrize(
    ("family", "dim", "padded", "method"),
    [
        ("llama", 22, 32, "bf16"),
        ("llama", 64, 64, "fp8"),
        ("qwen3", 160, 160, "awq"),
        ("qwen3", 264, 272, "bf16"),
    ],
)
def test_a_head_of_any_even_size(program, tmp_path, family, dim, padded, method):
    seen = generate(program, tmp_path, LLAMA | {"model_type": family, "head_dim": dim}, method)
    assert seen.status == 0, seen.messages
    q, keys, values, position, _, *sizes = arguments_of(seen, "attend")[:9]
    assert sizes == [4, 2, dim, padded]
    assert size_at(seen, keys) == size_at(seen, values) == 5 * 2 * padded * 2

    rope = arguments_of(seen, "rope")
    assert rope.count(q) == 2  # It works in place.
    assert rope.count(position) == 2  # That is also the slot.
    for cache in (keys, values):
        assert has_in_a_row(rope, [cache, 2 * padded, padded])
    addresses = {allocation.start for allocation in seen.allocations} & set(rope)
    norms = [address for address in addresses if size_at(seen, address) == dim * 2]
    assert len(norms) == (2 if family == "qwen3" else 0)


@pytest.mark.parametrize(
    ("experts", "top_k", "renormalize", "method"), [(12, 3, False, "bf16"), (7, 5, True, "awq")]
)
def test_any_routing(program, tmp_path, experts, top_k, renormalize, method):
    routing = {"num_experts": experts, "num_experts_per_tok": top_k, "norm_topk_prob": renormalize}
    seen = generate(program, tmp_path, QWEN3_MOE | routing, method)
    assert seen.status == 0, seen.messages
    choose = arguments_of(seen, "choose")
    one_in_fp32 = 0x3F800000
    assert has_in_a_row(choose, [one_in_fp32, top_k, 0, renormalize, 1, 1, 0])
    assert experts in choose

    combine = arguments_of(seen, "combine")
    assert top_k in combine
    addresses = {allocation.start for allocation in seen.allocations}
    places_and_weights = addresses & set(combine) & set(arguments_of(seen, "sort"))
    assert [size_at(seen, address) for address in places_and_weights] == [top_k * 4] * 2


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (LLAMA | {"head_dim": 31}, "have to be even"),
        (QWEN3_MOE | {"num_experts_per_tok": 13}, "top_k is 13, and can be 1 to 12"),
    ],
)
def test_what_no_model_can_have_is_refused(program, tmp_path, config, message):
    seen = generate(program, tmp_path, config | {"num_attention_heads": 8})
    assert (seen.status, message in seen.messages) == (1, True), seen.messages
