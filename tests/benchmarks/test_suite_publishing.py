"""The manual's tables are made from a results file, and the README is checked against it."""

import re
import shutil
import subprocess
import sys

import pytest
from made_up_results import RATIO, all_rows, complete_results, ratios, results_of, rows
from support import ROOT

from aotgemm.errors import InputError
from benchmarks.suite.catalog import BENCHMARKS
from benchmarks.suite.caveats import caveats
from benchmarks.suite.manual import MARKED_TABLE, fill_tables
from benchmarks.suite.readme import CLAIMS, FIGURE, readme_faults, rows_with_figures
from benchmarks.suite.results import read_results, write_results
from benchmarks.suite.rows import NotMeasured
from benchmarks.suite.sentences import SENTENCES
from benchmarks.suite.tables import TABLES

PAGE = ROOT / "docs" / "benchmarks.md"
README = ROOT / "README.md"
RESULTS = ROOT / "benchmarks" / "results.json"
H200_PAGE = ROOT / "docs" / "benchmarks-h200.md"
H200_RESULTS = ROOT / "benchmarks" / "results_h200.json"


def marked_tables(text):
    """Returns the cells of each marked table, by its name."""
    return {
        match["name"]: [
            [cell.strip() for cell in line.strip("|").split("|")]
            for line in match["lines"].splitlines()
        ]
        for match in MARKED_TABLE.finditer(text)
    }


def without_figures(cell):
    """Blanks a cell that has only figures and their units."""
    return "" if re.fullmatch(r"([-\d.,%() ]|µs|ms)*", cell) else cell


def suite(*arguments):
    command = [sys.executable, "-m", "benchmarks.suite", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done.returncode, done.stdout + done.stderr


def test_complete_results_give_every_table_and_sentence():
    results = complete_results()
    assert results.runs.keys() == BENCHMARKS.keys()
    for name, make_table in TABLES.items():
        heading, *body = make_table(results)
        assert {len(row) for row in body} == {len(heading)}, name
    for make_sentence in SENTENCES.values():
        assert re.search(r"\d", make_sentence(results))


def test_filling_the_manual_changes_only_its_figures():
    text = PAGE.read_text()
    filled = fill_tables(PAGE, complete_results())
    assert filled.left_alone == {}
    assert MARKED_TABLE.sub("", filled.text) == MARKED_TABLE.sub("", text)
    new_tables = marked_tables(filled.text)
    for name, old_table in marked_tables(text).items():
        new_table = new_tables[name]
        assert new_table != old_table, name
        if len(old_table) > 1:  # A table that was never measured has one sentence in its place.
            assert new_table[0] == old_table[0]
            for new_row, old_row in zip(new_table, old_table, strict=True):
                assert new_row[0] == old_row[0]
                assert [*map(without_figures, new_row)] == [*map(without_figures, old_row)]


def test_a_cell_has_the_geometric_mean_and_the_worst_of_just_its_rows():
    dense = rows(work="dense", rows=512, apart=False, ratio=[0.5, 8.0])
    dense += rows(work="dense", rows=512, apart=True, ratio=3.0)
    others = ratios(work="dense", rows=4096, apart=[False, True])
    others += ratios(work="grouped", rows=[128, 512], apart=[False, True])
    table = TABLES["deep_gemm"](results_of(fp8_deep_gemm=dense + others))
    assert table[1] == ["dense, M = 512", "2.000 (0.500)", "3.000 (3.000)"]
    assert table[4] == ["grouped, 512 rows a group", "1.250 (1.250)", "1.250 (1.250)"]


def test_errors_are_compared_with_each_peer_and_the_worst_is_the_largest():
    int4 = rows(error_over_cutlass=[0.5, 2.0], error_over_humming=9.0)
    results = results_of(w4a8_int4=int4, w4a8_mxfp4=rows(error_over_humming=1.0))
    assert TABLES["fp8_activations_error"](results)[1:] == [
        ["int4", "CUTLASS", "1.000 (2.000)"],
        ["int4", "Humming", "9.000 (9.000)"],
        ["MXFP4", "Humming", "1.000 (1.000)"],
    ]


def test_a_row_without_a_ratio_is_not_quietly_left_out_of_a_mean():
    results = results_of(w4_random=ratios(apart=[False, True]) + rows(apart=False))
    with pytest.raises(NotMeasured, match="has no ratio"):
        TABLES["random_int4"](results)


def test_a_table_stays_unless_all_its_benchmarks_are_done():
    results = complete_results()
    del results.runs["llama_apart"]
    results.runs["groups"].status = "timed out"
    results.runs["groups"].reason = "it was stopped after 300 s"
    filled = fill_tables(PAGE, results)
    assert filled.left_alone == {
        "llama": "llama_apart has not run",
        "groups": "groups timed out: it was stopped after 300 s",
    }
    old_tables = marked_tables(PAGE.read_text())
    new_tables = marked_tables(filled.text)
    unchanged = {name for name in old_tables if new_tables[name] == old_tables[name]}
    assert unchanged == {"llama", "groups"}


def test_an_unknown_mark_is_refused_with_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# Title\n\n<!-- table: lama -->\nNothing yet.\n")
    with pytest.raises(InputError, match=r"page.md:3: unknown table 'lama'; did you mean 'llama'"):
        fill_tables(page, complete_results())


def readme_with_the_made_up_ratio(folder):
    """Copies the README, with RATIO in the place of each figure that is checked."""
    lines = README.read_text().splitlines(keepends=True)
    for row in rows_with_figures(README):
        lines[row.line - 1] = FIGURE.sub(str(RATIO), lines[row.line - 1])
    (folder / "README.md").write_text("".join(lines))
    return folder / "README.md"


def test_every_figure_in_the_readmes_tables_is_checked(tmp_path):
    readme = readme_with_the_made_up_ratio(tmp_path)
    text = readme.read_text()
    results = complete_results()
    assert readme_faults(readme, results) == []
    figures = [match for match in FIGURE.finditer(text) if match[0] == str(RATIO)]
    assert figures
    for figure in figures:
        readme.write_text(f"{text[: figure.start()]}1.26{text[figure.end() :]}")
        (fault,) = readme_faults(readme, results)
        line = text.count("\n", 0, figure.start()) + 1
        assert fault.startswith(f"{readme}:{line}: it says")


def test_no_claim_has_lost_its_line_in_the_readme():
    assert {row.first_cell for row in rows_with_figures(README)} == CLAIMS.keys()


def test_a_sentence_has_the_ratios_to_llama_cpp_on_cublas(tmp_path):
    speeds = rows(model="llama-q4_k_m", test="batch of 512", ours=60, plain=10, cublas=20)
    speeds += rows(model="llama-q4_k_m", test="batch of 2048", ours=60, plain=10, cublas=30)
    readme = tmp_path / "README.md"
    readme.write_text("Against a build with `GGML_CUDA_FORCE_CUBLAS`, they are 6.0 and 6.0.\n")
    (fault,) = readme_faults(readme, results_of(llama_cpp=speeds))
    assert fault.endswith("the results say 3.0, 2.0")


def test_the_guide_names_the_benchmarks_that_the_readme_needs_and_their_limits(tmp_path):
    guide = (ROOT / "benchmarks" / "README.md").read_text()
    names = re.search(r"suite measure (llama .*?)--vllm-ops", guide, re.DOTALL)[1]
    needed = {name: all_rows()[name] for name in re.findall(r"\w+", names)}
    assert readme_faults(readme_with_the_made_up_ratio(tmp_path), results_of(**needed)) == []
    minutes = sum(BENCHMARKS[name].seconds for name in needed) / 60
    hours = sum(benchmark.seconds for benchmark in BENCHMARKS.values()) / 3600
    assert f"add up to {minutes:.0f} minutes" in guide
    assert f"add up to {hours:.3g} hours" in guide


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("| fused SwiGLU | a peer at 16 rows | 1.1 |", None),
        ("| fused SwiGLU | a peer | 1.137 |", None),
        ("| fused SwiGLU | a peer | 1.13 |", "it says 1.13, and the results say 1.14"),
        ("| fused SwiGLU | a peer | 1.14 and 1.14 |", "it has 2 figures, and CLAIMS computes 1"),
        ("| Llama-3-8B | 1.14 |", "it was not measured, as llama_cpp has not run"),
        ("| something new | a peer | 1.14 |", "does not say where this row comes from"),
    ],
)
def test_a_readmes_row_is_compared_at_its_own_precision(tmp_path, row, fault):
    (tmp_path / "README.md").write_text(f"{row}\n")
    faults = readme_faults(tmp_path / "README.md", results_of(swiglu=rows(ratio=1.1372)))
    assert [message.endswith(fault) for message in faults] == ([True] if fault else [])


def test_publish_writes_the_page_and_the_plot_and_fails_on_a_wrong_readme(tmp_path):
    docs = tmp_path / "docs"
    docs.mkdir()
    shutil.copy(PAGE, docs)
    (tmp_path / "README.md").write_text("| fused SwiGLU | a peer | 9.99 |\n")
    results = complete_results()
    results.runs["w4a8_int4"].without = ["cutlass"]
    write_results(tmp_path / "results.json", results)
    status, output = suite("publish", "--results", tmp_path / "results.json", "--docs", docs)
    assert status == 1
    assert "warning: w4a8_int4 ran without cutlass" in output
    assert "README.md:1: it says 9.99, and the results say 1.25" in output
    assert (docs / PAGE.name).read_text() == fill_tables(PAGE, complete_results()).text
    assert (docs / "llama.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def two_cards(tmp_path):
    """A folder with a page and a results file for each card. Both pages mark one unfilled table."""
    (tmp_path / "README.md").touch()
    (tmp_path / "docs").mkdir()
    for card, page, results_file, ratio in (
        ("NVIDIA H100", PAGE, RESULTS, 1.5),
        ("NVIDIA H200", H200_PAGE, H200_RESULTS, 2.5),
    ):
        (tmp_path / "docs" / page.name).write_text("<!-- table: random_int4 -->\nNothing yet.\n")
        results = results_of(w4_random=rows(apart=[False, True], ratio=ratio))
        results.card = card
        write_results(tmp_path / results_file.name, results)
    return tmp_path


def test_publish_fills_each_cards_page_from_that_cards_results(two_cards):
    docs = two_cards / "docs"
    status, _ = suite("publish", "--results", two_cards / RESULTS.name, "--docs", docs)
    assert status == 0
    assert (docs / PAGE.name).read_text().endswith("| 1.500 (1.500) | 1.500 (1.500) |\n")
    assert (docs / H200_PAGE.name).read_text().endswith("| 2.500 (2.500) | 2.500 (2.500) |\n")


@pytest.mark.parametrize(
    ("page", "its_file", "other_file"),
    [(PAGE, RESULTS, H200_RESULTS), (H200_PAGE, H200_RESULTS, RESULTS)],
)
def test_publish_refuses_the_other_cards_results_for_a_page(two_cards, page, its_file, other_file):
    docs = two_cards / "docs"
    shutil.copy(two_cards / other_file.name, two_cards / its_file.name)
    status, output = suite("publish", "--results", two_cards / RESULTS.name, "--docs", docs)
    assert status != 0
    assert f"{its_file.name} is from the card" in output
    assert (docs / page.name).read_text().endswith("Nothing yet.\n")


def test_show_prints_what_a_part_of_the_benchmarks_gives(tmp_path):
    both_spacings = ratios(apart=False, dropped=[[]]) + ratios(apart=True, dropped=[["marlin"]])
    write_results(tmp_path / "results.json", results_of(w4_random=both_spacings))
    status, output = suite("show", "--results", tmp_path / "results.json")
    assert status == 0
    assert output.endswith("| 100 shapes, M from 1 to 4096 | 1.250 (1.250) | 1.250 (1.250) |\n")
    assert "warning: in w4_random, the call 'marlin' failed, and 1 of 2 rows lack it" in output


def test_a_benchmark_without_a_commit_does_not_count_as_another_commit():
    results = results_of(llama=[], swiglu=[], llama_cpp=[])
    results.runs["llama"].commit = results.runs["swiglu"].commit = "abc123"
    assert caveats(results) == []
    results.runs["swiglu"].commit = "abc123, def456"
    assert caveats(results) == ["the results are from several commits: abc123, def456"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format": 1,\n"card"}', "results.json:2: Expecting ':'"),
        ('{"format": 2}', "is not a results file of format 1"),
        ('{"format": 1, "card": "a", "runs": {"w4": {"status": "ok"}}}', "runs.w4.status: "),
    ],
)
def test_a_damaged_results_file_is_refused(tmp_path, content, message):
    (tmp_path / "results.json").write_text(content)
    with pytest.raises(InputError, match=message):
        read_results(tmp_path / "results.json")


def test_the_readme_has_the_measured_figures():
    assert readme_faults(README, read_results(RESULTS)) == []


@pytest.mark.parametrize(
    ("page", "results_file", "card"), [(PAGE, RESULTS, "H100"), (H200_PAGE, H200_RESULTS, "H200")]
)
def test_every_table_of_the_manual_has_its_cards_measured_figures(page, results_file, card):
    results = read_results(results_file)
    assert card in results.card
    filled = fill_tables(page, results)
    assert filled.left_alone == {}
    assert filled.text == page.read_text()


def test_both_cards_ran_the_same_libraries():
    h100_runs = read_results(RESULTS).runs
    for name, h200_run in read_results(H200_RESULTS).runs.items():
        remedy = f"measure {name} again, with the same libraries on both cards"
        assert h200_run.libraries == h100_runs[name].libraries, remedy
