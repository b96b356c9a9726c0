"""The docs' specs, C and links work."""

import json
import re
import shutil

import pytest
from model_configs import LLAMA
from ruamel.yaml import YAML
from support import ROOT, STRICT, run

from aotgemm.builder.build import build
from aotgemm.formats.tuning import read_tuning
from aotgemm.init.spec import initial_spec
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec

PAGES = [
    ROOT / "README.md",
    ROOT / "examples" / "README.md",
    ROOT / "integrations" / "llama_cpp" / "README.md",
    *sorted((ROOT / "docs").glob("*.md")),
]


def blocks(language, pages=PAGES):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.S)
    return [block for page in pages for block in pattern.findall(page.read_text())]


def prototypes(source):
    """Maps each function that C source declares, without defining it, to its declaration."""
    found = re.findall(r"^(\w[\w *]*?(\w+)\([^(){};]*\));", source, re.M)
    return {name: " ".join(declaration.split()) for declaration, name in found}


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    [*sorted(ROOT.glob("benchmarks/*.yaml")), *sorted(ROOT.glob("specs/*.yaml"))],
    ids=lambda path: path.name,
)
def test_a_shipped_spec_can_be_planned(path):
    assert plan(read_spec(path))


def test_the_tuning_example_reads(tmp_path):
    (text,) = blocks("json")
    (tmp_path / "t.jsonl").write_text(text)
    assert [entry.m for entry in read_tuning(tmp_path / "t.jsonl")] == [128]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks("(?:yaml|c)", [page])], ids=lambda page: page.name
)
def test_a_pages_specs_build_and_its_c_compiles_against_them(page, tmp_path):
    """Each is planned as it stands, and built with one small tile."""
    shutil.copy(ROOT / "tests" / "user_kernels.py", tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    specs = blocks("yaml", [page]) or [initial_spec(str(tmp_path), 1, [], "smol")]
    for index, text in enumerate(specs):
        (tmp_path / "spec.yaml").write_text(text)
        assert plan(read_spec(tmp_path / "spec.yaml"))
        tile = "16x128x128" if page.name == "microscaling.md" else "16x128x32"
        small = {"tiles": [tile], "fallback": False, "archs": [90], "ptx": False}
        (tmp_path / "spec.yaml").write_text(json.dumps(YAML(typ="safe").load(text) | small))
        build(tmp_path / "spec.yaml", tmp_path / str(index))
    includes = [f"-I{folder}" for folder in tmp_path.glob("*/include")]
    for text in blocks("c", [page]):
        run("cc", *STRICT, "-std=c99", "-c", *includes, "-xc", "-", "-o", "/dev/null", input=text)

    # The compiler has compared the types. The manual also refers to parameters by their names.
    headers = "".join(header.read_text() for header in tmp_path.glob("*/include/*.h"))
    generated = prototypes(headers)
    for name, declaration in prototypes("".join(blocks("c", [page]))).items():
        if name in generated:
            assert declaration == generated[name]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in re.findall(r"\]\(([\w./-]*)(#([\w-]+))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]
