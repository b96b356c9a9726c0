"""The suite runs each benchmark in its own process, and keeps what it can of every run.

Small scripts take the place of the benchmarks, so these tests need no GPU.
"""

import fcntl
import shlex
from dataclasses import replace

import pytest

from aotgemm.errors import InputError
from benchmarks.suite.catalog import Benchmark
from benchmarks.suite.caveats import caveats
from benchmarks.suite.measuring import COMMIT_FILE, Machine, Options, measure
from benchmarks.suite.results import read_results

MACHINE = Machine(card="a made-up card", versions={"cuda driver": "1.0"})
# Each run of this records a row that no other run has.
RECORDS = "record(arguments=sys.argv[1:], token=os.urandom(8).hex())"


@pytest.fixture
def options(tmp_path):
    """These options have one library, which is named `llm`."""
    library = tmp_path / "libraries" / "llm"
    (library / "lib").mkdir(parents=True)
    (library / "lib" / "libllm.so").write_text("the first build")
    (library / COMMIT_FILE).write_text("abc123\n")
    return Options(libraries=library.parent, results=tmp_path / "results.json")


@pytest.fixture
def script(tmp_path):
    """Gives a function that makes a benchmark of some lines of Python."""

    def make(*lines, arguments="{llm}", **fields):
        path = tmp_path / f"script{len(list(tmp_path.glob('*.py')))}.py"
        imports = ("import os, sys", "from benchmarks.recording import record, ROWS_VARIABLE")
        path.write_text("\n".join((*imports, *lines)))
        return Benchmark(f"{shlex.quote(str(path))} {arguments}", **fields)

    return make


def runs(options):
    return read_results(options.results).runs


def test_a_run_has_its_rows_and_says_where_they_are_from(options, script, tmp_path):
    benchmark = script(RECORDS, arguments="{llm}/lib --seed {seed}", optional="--also {baseline}")
    options = replace(options, seed=7, paths={"baseline": tmp_path / "with a space"})
    assert measure({"one": benchmark}, options, MACHINE)
    assert read_results(options.results).card == MACHINE.card
    run = runs(options)["one"]
    assert (run.status, run.commit, run.versions) == ("done", "abc123", MACHINE.versions)
    assert run.command.endswith(" LLM/lib --seed 7 --also BASELINE")
    (row,) = run.rows
    library, baseline = options.libraries / "llm", tmp_path / "with a space"
    assert row["arguments"] == [f"{library}/lib", "--seed", "7", "--also", str(baseline)]


def test_a_failure_keeps_its_rows_and_does_not_stop_the_others(options, script, capsys):
    half_a_row = "open(os.environ[ROWS_VARIABLE], 'a').write('{\"ratio\": 1.')"
    benchmarks = {
        "fails": script(RECORDS, half_a_row, "sys.exit(3)"),
        "silent": script(),
        "works": script(RECORDS),
    }
    assert not measure(benchmarks, options, MACHINE)
    assert [(run.status, len(run.rows)) for run in runs(options).values()] == [
        ("failed", 1),
        ("failed", 0),
        ("done", 1),
    ]
    assert "fails: failed: its exit status was 3; 1 rows are kept" in capsys.readouterr().out


def test_a_benchmark_that_hangs_is_stopped_with_its_children(options, script, tmp_path):
    """The script and its child hold a lock, which becomes free only when both have ended."""
    lock = tmp_path / "lock"
    hangs = script(
        "import fcntl, signal",
        f"lock = open({str(lock)!r}, 'w')",
        "fcntl.flock(lock, fcntl.LOCK_EX)",
        "os.fork()",
        "signal.pause()",
        seconds=1,
    )
    assert not measure({"hangs": hangs}, options, MACHINE)
    assert runs(options)["hangs"].status == "timed out"
    with lock.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)


def test_a_skipped_benchmark_says_all_that_it_lacks(options, script):
    benchmark = script(RECORDS, arguments="{w4} {vllm_ops}", modules=("json", "no_such_peer"))
    assert measure({"one": benchmark}, options, MACHINE)
    run = runs(options)["one"]
    assert (run.status, run.rows) == ("skipped", [])
    assert run.reason.split("; ") == [
        "the module no_such_peer is not installed",
        "--vllm-ops was not given",
        f"{options.libraries / 'w4'} was not built",
    ]


def test_a_later_part_runs_only_what_is_not_done(options, script):
    benchmarks = {"works": script(RECORDS), "fails": script(RECORDS, "sys.exit(1)")}
    measure(benchmarks, options, MACHINE)
    first = runs(options)
    measure(benchmarks | {"new": script(RECORDS)}, options, MACHINE)
    second = runs(options)
    assert second["works"] == first["works"]
    assert second["fails"].rows != first["fails"].rows
    assert second["new"].status == "done"


def test_a_finished_benchmark_runs_again_on_request_or_if_its_library_changed(options, script):
    benchmarks = {"one": script(RECORDS)}
    tokens = set()
    for again, build in ((False, "first"), (True, "first"), (False, "second")):
        (options.libraries / "llm" / "lib" / "libllm.so").write_text(build)
        measure(benchmarks, replace(options, again=again), MACHINE)
        tokens.add(runs(options)["one"].rows[0]["token"])
    assert len(tokens) == 3


def token_after(benchmark, options, machine=MACHINE):
    """Measures, and returns what tells the benchmark's run in the file from any other."""
    assert measure({"one": benchmark}, options, machine)
    return runs(options)["one"].rows[0]["token"]


def test_a_finished_benchmark_runs_again_if_a_given_path_or_its_command_changed(
    options, script, tmp_path
):
    benchmark = script(RECORDS, arguments="{vllm_ops} {seed}", optional="{llama_cublas}")
    ops, folder = tmp_path / "ops.so", tmp_path / "bin"
    folder.mkdir()
    ops.write_text("first")
    options = replace(options, paths={"vllm_ops": ops})
    tokens = [token_after(benchmark, options)]
    with_an_unused_path = replace(options, paths={"vllm_ops": ops, "baseline": folder})
    assert token_after(benchmark, with_an_unused_path) == tokens[0]

    ops.write_text("second")
    tokens.append(token_after(benchmark, options))
    options = replace(options, paths={"vllm_ops": ops, "llama_cublas": folder})
    tokens.append(token_after(benchmark, options))
    (folder / "libggml.so").write_text("a new build")
    tokens.append(token_after(benchmark, options))
    tokens.append(token_after(benchmark, replace(options, seed=2)))
    assert len(set(tokens)) == 5
    assert runs(options)["one"].paths.keys() == {"vllm_ops", "llama_cublas"}


def test_a_finished_benchmark_runs_again_if_a_version_changed(
    options, script, tmp_path, monkeypatch
):
    """The module `copied_peer` is in no package, like a DeepGEMM from vLLM's wheel."""
    peer = tmp_path / "modules" / "copied_peer"
    (peer / "__pycache__").mkdir(parents=True)
    (peer / "__init__.py").write_text("# first")
    monkeypatch.syspath_prepend(peer.parent)
    benchmark = script(RECORDS, modules=("copied_peer", "pytest"))
    tokens = [token_after(benchmark, options)]
    assert runs(options)["one"].versions["pytest"] == pytest.__version__
    (peer / "__pycache__" / "__init__.pyc").write_text("Importing a module writes this.")
    assert token_after(benchmark, options) == tokens[0]

    (peer / "__init__.py").write_text("# second")
    tokens.append(token_after(benchmark, options))
    tokens.append(token_after(benchmark, options, MACHINE._replace(versions={"cuda driver": "2"})))
    assert len(set(tokens)) == 3


def test_a_finished_run_stays_until_another_finishes(options, script):
    options = replace(options, again=True)
    token = token_after(script(RECORDS), options)
    assert not measure({"one": script(RECORDS, "sys.exit(3)")}, options, MACHINE)
    run = runs(options)["one"]
    assert (run.status, run.rows[0]["token"]) == ("done", token)
    (caveat,) = caveats(read_results(options.results))
    assert caveat.endswith("failed: its exit status was 3")
    assert token_after(script(RECORDS), options) != token
    assert caveats(read_results(options.results)) == []


def test_a_peer_is_left_out_of_only_the_benchmarks_that_have_it(options, script):
    benchmarks = {
        "has it": script(RECORDS, arguments="", peers=("marlin", "machete")),
        "lacks it": script(RECORDS, arguments=""),
    }
    assert measure(benchmarks, replace(options, without=["machete", "cutlass"]), MACHINE)
    arguments = [run.rows[0]["arguments"] for run in runs(options).values()]
    assert arguments == [["--without=machete"], []]
    assert caveats(read_results(options.results)) == ["has it ran without machete"]


def test_a_machine_without_the_peer_keeps_the_earlier_rows(options, script):
    benchmark = script(RECORDS)
    measure({"one": benchmark}, options, MACHINE)
    earlier = runs(options)
    measure({"one": replace(benchmark, modules=("no_such_peer",))}, options, MACHINE)
    assert runs(options) == earlier


def test_nothing_starts_once_the_budget_is_spent(options, script, capsys):
    assert not measure({"one": script(RECORDS)}, replace(options, budget=1), MACHINE)
    assert runs(options) == {}
    assert "one: not started" in capsys.readouterr().out


def test_another_cards_results_are_not_mixed_in(options, script):
    measure({}, options, MACHINE)
    with pytest.raises(InputError, match="is from the card a made-up card"):
        measure({"one": script(RECORDS)}, options, MACHINE._replace(card="another card"))
    assert runs(options) == {}
