"""The docs' specs, C and links work."""

import re

import pytest
from support import ROOT, STRICT, run

from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec
from aotgemm.tuning import read_tuning

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.S)
    return [block for page in PAGES for block in pattern.findall(page.read_text())]


@pytest.mark.parametrize("text", blocks("yaml"), ids=lambda text: text.split()[1])
def test_a_spec_in_the_docs_can_be_planned(tmp_path, text):
    (tmp_path / "spec.yaml").write_text(text)
    assert plan(read_spec(tmp_path / "spec.yaml"))


@pytest.mark.parametrize("path", sorted(ROOT.glob("benchmarks/*.yaml")), ids=lambda path: path.name)
def test_a_benchmarks_spec_can_be_planned(path):
    assert plan(read_spec(path))


def test_the_tuning_example_reads(tmp_path):
    (text,) = blocks("json")
    (tmp_path / "t.jsonl").write_text(text)
    assert [entry.m for entry in read_tuning(tmp_path / "t.jsonl")] == [128]


def test_the_c_example_compiles(tmp_path):
    from support import write_spec

    from aotgemm.builder import build

    spec = write_spec(tmp_path, name="llm", epilogues="{swiglu: [swiglu]}", fallback="false")
    build(spec, tmp_path)
    (text,) = blocks("c")
    run("cc", *STRICT, "-std=c99", "-fsyntax-only", f"-I{tmp_path}/include", "-xc", "-", input=text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in re.findall(r"\]\(([\w./-]*)(#([\w-]+))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
