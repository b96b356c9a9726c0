"""Measures llama.cpp on quantized models, with our kernels and without them.

    python benchmarks/llama_cpp_quantized.py --model-folder MODELS --results RESULTS.jsonl \\
        --ours BIN --plain BIN [--cublas BIN]
    python benchmarks/llama_cpp_quantized.py --results RESULTS.jsonl --report-only

Each BIN is a folder with the programs and libraries of one build of llama.cpp, which is a "side".
In each round, every side runs every model, in a shuffled order. A figure is the median over the
rounds of each process's median.

Loading a model takes longer than timing it. So the processes for one model load it at the same
time, and each is paused once it has. Then they are resumed one at a time, and each runs alone.
"""

import argparse
import json
import os
import random
import re
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

import recording
from random_gguf import MODELS, write_missing_models

SIDES = ("ours", "plain", "cublas")
BENCH = "llama-bench"
BATCHED_BENCH = "llama-batched-bench"

BATCHES = (2, 4, 8, 16, 33, 128, 512, 2048)
CUBLAS_BATCHES = (512, 2048)
DECODE_STEPS = 32
REPETITIONS = 7
# llama.cpp runs a new shape once kernel by kernel, and captures a CUDA graph the second time.
WARM_UP_REPETITIONS = 2

SEQUENCES = 32
SEQUENCE_PROMPT = 128
SEQUENCE_WARM_UP_STEPS = 4
# llama-batched-bench gives only the steps' total time, which includes capturing a CUDA graph. The
# more steps there are, the less that counts.
SEQUENCE_STEPS = 128

DECODE_TEST = "decode"
SEQUENCES_TEST = f"decode of {SEQUENCES} sequences"
TESTS = (DECODE_TEST, SEQUENCES_TEST, *(f"batch of {batch}" for batch in BATCHES))

# llama.cpp logs this after it has loaded the model, and before it computes anything.
LOADED_LINE = "constructing llama_context"


class Job(NamedTuple):
    """What one process measures."""

    model: str
    side: str
    program: str


def jobs_for(model, sides):
    jobs = [Job(model, "ours", BENCH), Job(model, "plain", BENCH)]
    if MODELS[model].file_type == "Q4_K_M":
        jobs += [Job(model, "ours", BATCHED_BENCH), Job(model, "plain", BATCHED_BENCH)]
        if "cublas" in sides:
            jobs.append(Job(model, "cublas", BENCH))
    return jobs


def program_flags(job):
    flags = ["--flash-attn", "on", "--n-gpu-layers", "999", "-b", "2048", "-ub", "2048"]
    if job.program == BENCH:
        batches = CUBLAS_BATCHES if job.side == "cublas" else BATCHES
        flags += ["-p", ",".join(map(str, batches)), "-n", str(DECODE_STEPS)]
        flags += ["--repetitions", str(REPETITIONS), "--no-warmup", "--output", "jsonl"]
        flags += ["--verbose"]  # It logs one line for each repetition, and none for each token.
    else:
        flags += ["-npl", str(SEQUENCES), "-npp", str(SEQUENCE_PROMPT)]
        flags += ["-ntg", f"{SEQUENCE_WARM_UP_STEPS},{SEQUENCE_STEPS}"]
        flags += ["--ctx-size", str(SEQUENCES * (SEQUENCE_PROMPT + SEQUENCE_STEPS))]
        flags += ["--output-format", "jsonl"]
        flags += ["--verbosity", "4"]  # This shows ggml's INFO lines, but not its DEBUG lines.
    return flags


def environment_for(side, folder):
    library_path = filter(None, (str(folder), os.environ.get("LD_LIBRARY_PATH")))
    environment = os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(library_path)}
    if side != "ours":
        environment["GGML_AOTGEMM"] = "0"  # A peer's build may have our kernels in it too.
    return environment


def parse_speeds(program, row):
    """Returns the test and its tokens a second, from one line of a program's output."""
    if program == BENCH:
        return {
            "test": DECODE_TEST if row["n_gen"] else f"batch of {row['n_prompt']}",
            "warm_up": row["samples_ts"][:WARM_UP_REPETITIONS],
            "samples": row["samples_ts"][WARM_UP_REPETITIONS:],
        }
    if row["tg"] == SEQUENCE_WARM_UP_STEPS:
        return {"test": SEQUENCES_TEST, "warm_up": [row["speed_tg"]], "samples": []}
    return {"test": SEQUENCES_TEST, "warm_up": [], "samples": [row["speed_tg"]]}


def parse_log(log):
    """Returns the GPU memory that the weights take, and the lines that say what we took."""
    sizes = re.findall(r"CUDA0 model buffer size = *([\d.]+) MiB", log)
    return {
        "weights_mib": sum(map(float, sizes)),
        "took": re.findall(r"aotgemm: took \d+ of .*", log),
    }


def wrong_setup(side, facts):
    """Says why a process is not measuring what its side stands for, or returns None."""
    matrices_taken = sum(int(line.split()[2]) for line in facts["took"])
    if not facts["weights_mib"]:
        return "its weights are not on the GPU"
    if side == "ours" and not facts["took"]:
        return "its log has no `aotgemm: took` line, so it does not use our kernels"
    if side == "ours" and not matrices_taken:
        return f"we took none of its matrices ({facts['took'][0]})"
    if side != "ours" and matrices_taken:
        return "it is a peer, but it uses our kernels"
    return None


class Process:
    """One run of a job. It starts when it is made, and is killed on leaving a `with` block."""

    def __init__(self, job, folder, model_path, log_path):
        self.job = job
        self.log_path = log_path
        self.started = time.monotonic()
        self.load_seconds = None
        self.error = None
        with log_path.open("w") as log:
            self.child = subprocess.Popen(
                [folder / job.program, "--model", model_path, *program_flags(job)],
                env=environment_for(job.side, folder),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.kill()
        self.child.wait()
        self.child.stdout.close()

    def log(self):
        return self.log_path.read_text(errors="replace")

    def fail(self, error):
        self.error = self.error or error
        self.child.kill()

    def pause_if_loaded(self, timeout):
        """Sets `load_seconds` once the process is paused or has ended."""
        seconds = time.monotonic() - self.started
        if LOADED_LINE in self.log():
            self.child.send_signal(signal.SIGSTOP)
        elif seconds > timeout:
            self.fail(f"it had not loaded the model after {timeout:g} s")
        elif self.child.poll() is not None:
            self.fail(f"it ended with status {self.child.returncode} before it loaded the model")
        else:
            return
        self.load_seconds = seconds

    def measure(self, timeout, check_setup):
        """Resumes the process, and yields each test's speeds as soon as it prints them."""
        timer = threading.Timer(timeout, self.fail, [f"it was still running after {timeout:g} s"])
        timer.daemon = True
        timer.start()
        self.child.send_signal(signal.SIGCONT)
        measured = False
        for line in self.child.stdout:
            if not line.startswith("{") or not line.endswith("}\n"):
                continue
            facts = parse_log(self.log())
            if check_setup and (error := wrong_setup(self.job.side, facts)):
                self.fail(error)
                break
            speeds = parse_speeds(self.job.program, json.loads(line))
            measured = measured or bool(speeds["samples"])
            yield speeds | facts
        status = self.child.wait()
        timer.cancel()
        if status:
            self.fail(f"it ended with status {status}")
        elif not measured:
            self.fail("it printed no results")


def load_together(processes, timeout):
    """Returns once every process is paused or has ended."""
    while loading := [process for process in processes if process.load_seconds is None]:
        for process in loading:
            process.pause_if_loaded(timeout)
        time.sleep(0.005)


def run_jobs(jobs, model_path, round_number, arguments):
    """Runs one model's jobs once. Yields a record for each test, and one for each process."""
    log_folder = arguments.results.with_suffix(".logs")
    log_folder.mkdir(exist_ok=True)
    with ExitStack() as stack:
        processes = []
        for job in jobs:
            log_path = log_folder / f"{job.model}.{job.side}.{job.program}.{round_number}.log"
            process = Process(job, arguments.folders[job.side], model_path, log_path)
            processes.append(stack.enter_context(process))
        load_together(processes, arguments.timeout)
        for process in processes:
            labels = process.job._asdict() | {"round": round_number}
            resumed = time.monotonic()
            for speeds in process.measure(arguments.timeout, check_setup=not arguments.tiny):
                yield labels | speeds
            run_seconds = time.monotonic() - resumed
            yield labels | {
                "load_seconds": round(process.load_seconds, 2),
                "run_seconds": round(run_seconds, 2),
                "error": process.error,
            }
            times = f"loaded in {process.load_seconds:.1f} s, ran in {run_seconds:.1f} s"
            print(f"round {round_number}, {', '.join(process.job)}: {times}")
            if process.error:
                print(f"FAILED: {process.error}. The end of {process.log_path}:")
                print(*(f"    {line}" for line in process.log().splitlines()[-12:]), sep="\n")


def run_rounds(model_paths, arguments):
    """Yields every record. A run that is cut short has fewer rounds, rather than fewer models."""
    failed_jobs = set()  # These are not run again, as each try could take the whole timeout.
    for round_number in range(1, arguments.rounds + 1):
        for model, path in model_paths.items():
            jobs = [job for job in jobs_for(model, arguments.folders) if job not in failed_jobs]
            random.shuffle(jobs)
            for record in run_jobs(jobs, path, round_number, arguments):
                if record.get("error"):
                    failed_jobs.add(Job(model, record["side"], record["program"]))
                yield record


def table_row(model, test, medians_by_side):
    speeds = {side: median(medians) for side, medians in medians_by_side.items()}
    cells = [model, test]
    cells += [f"{speeds[side]:,.0f}" if side in speeds else "" for side in SIDES]
    for peer in ("plain", "cublas"):
        has_ratio = "ours" in speeds and peer in speeds
        cells.append(f"{speeds['ours'] / speeds[peer]:.3f}" if has_ratio else "")
    cells.append(str(min(len(medians) for medians in medians_by_side.values())))
    return cells


def print_speeds(records):
    medians = defaultdict(lambda: defaultdict(list))
    for record in records:
        if record.get("samples"):
            key = (record["model"], record["test"])
            medians[key][record["side"]].append(median(record["samples"]))
    rows = [["model", "tokens a second", *SIDES, "ours / plain", "ours / cublas", "rounds"]]
    for model in MODELS:
        for test in TESTS:
            if (model, test) in medians:
                rows.append(table_row(model, test, medians[model, test]))
                speeds = {side: median(each) for side, each in medians[model, test].items()}
                recording.record(model=model, test=test, **speeds)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    for row in rows:
        cells = (cell.rjust(width) for cell, width in zip(row, widths, strict=True))
        print("|", " | ".join(cells), "|")


def print_weights(records):
    """Prints the GPU memory that each side's weights take, and which matrices we took."""
    latest = {
        (record["model"], record["side"]): record
        for record in records
        if record["program"] == BENCH and "test" in record
    }
    for (model, side), record in sorted(latest.items()):
        text = f"{model}, {side}: CUDA0 model buffer size {record['weights_mib']:.2f} MiB"
        recording.record(model=model, side=side, weights_mib=record["weights_mib"])
        plain = latest.get((model, "plain"))
        if side == "ours" and plain and plain["weights_mib"]:
            text += f", {record['weights_mib'] / plain['weights_mib']:.3f} times plain's"
        print(text, *record["took"], sep="\n    ")


def report(records):
    """Prints the results, and returns whether no process failed."""
    print()
    print_speeds(records)
    print()
    print_weights(records)
    failures = [record for record in records if record.get("error")]
    for record in failures:
        print("FAILED: {model}, {side}, {program}, round {round}: {error}".format(**record))
    return not failures


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--ours", type=Path, help="the build with GGML_AOTGEMM")
    add("--plain", type=Path, help="the build to compare with")
    add("--cublas", type=Path, help="the build with GGML_CUDA_FORCE_CUBLAS, if any")
    add("--model-folder", type=Path, help="where the models are; missing ones are written")
    add("--results", type=Path, help="the JSONL file to append to; logs go in a folder beside it")
    add("--models", nargs="+", choices=MODELS, default=list(MODELS))
    add("--rounds", type=int, default=3)
    add("--timeout", type=float, default=30, help="a process's seconds to load, and again to run")
    add("--write-only", action="store_true", help="write the models, and run nothing")
    add("--report-only", action="store_true", help="print all that the results file has")
    add("--tiny", action="store_true", help="try tiny models; require no GPU, nor our kernels")
    arguments = parser.parse_args()

    if arguments.report_only:
        required = ["results"]
    elif arguments.write_only:
        required = ["model_folder"]
    else:
        required = ["ours", "plain", "model_folder", "results"]
    for name in required:
        if getattr(arguments, name) is None:
            parser.error(f"--{name.replace('_', '-')} is required")

    folders = {side: getattr(arguments, side) for side in SIDES}
    arguments.folders = {side: folder.absolute() for side, folder in folders.items() if folder}
    for model in arguments.models:
        for job in jobs_for(model, arguments.folders):
            folder = arguments.folders.get(job.side)
            if folder and not os.access(folder / job.program, os.X_OK):
                parser.error(f"{folder} has no executable {job.program}")
    return arguments


def main():
    """Returns whether everything worked."""
    arguments = parse_arguments()
    if arguments.report_only:
        return report([json.loads(line) for line in arguments.results.read_text().splitlines()])

    sys.stdout.reconfigure(line_buffering=True)
    started = time.monotonic()
    model_paths = write_missing_models(arguments.model_folder, arguments.models, arguments.tiny)
    os.sync()  # Otherwise the kernel would be writing the models to disk during the first round.
    print(f"The models were ready after {time.monotonic() - started:.1f} s.")
    if arguments.write_only:
        return True

    # Being told to end is then the same as Ctrl-C, and leaves no paused process behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    arguments.results.parent.mkdir(parents=True, exist_ok=True)
    records = []
    finished = True
    try:
        with arguments.results.open("a") as results:
            for record in run_rounds(model_paths, arguments):
                print(json.dumps(record), file=results, flush=True)
                records.append(record)
    except KeyboardInterrupt:
        print("The run was interrupted.")
        finished = False
    print(f"It took {time.monotonic() - started:.1f} s in all.")
    return report(records) and finished


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
