"""Runs write_logits.cpp's program on a model, and gives its logits."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

from . import binaries, model_files

# The rows of each kind of batch. llama.cpp captures a CUDA graph once a step has repeated, and
# replays it for the other steps.
PROMPT = slice(0, 100)
SMALL_BATCH = slice(100, 105)
STEPS = slice(105, 117)
PHASES = {"prompt": PROMPT, "batch of 5": SMALL_BATCH, "single steps": STEPS}
TOKEN_COUNT = STEPS.stop

# A run takes seconds. This only ends one that hangs.
TIMEOUT_SECONDS = 60


@dataclass
class Job:
    model: Path
    tokens: list

    def vocabulary_size(self):
        reader = gguf.GGUFReader(self.model)
        return reader.fields[f"{model_files.architecture_of(reader)}.vocab_size"].contents()

    def tokens_text(self):
        assert len(self.tokens) >= TOKEN_COUNT
        batches = [self.tokens[PROMPT], self.tokens[SMALL_BATCH]]
        batches += [[token] for token in self.tokens[STEPS]]
        return "".join(" ".join(map(str, batch)) + "\n" for batch in batches)


@dataclass
class Run:
    jobs: list
    status: int
    log: str
    logits_paths: list

    def ending(self):
        """How the program ended, for the message of a failed test."""
        lines = [line for line in self.log.splitlines() if not line.startswith("debug: ")]
        return "\n".join([f"write_logits ended with the status {self.status}:", *lines[-40:]])

    def logits(self, job=0):
        """One job's logits, with a row for each token."""
        assert self.status == 0, self.ending()
        values = np.fromfile(self.logits_paths[job], np.float32)
        return values.reshape(-1, self.jobs[job].vocabulary_size())


def run(jobs, options, **variables):
    """Runs the program with these environment variables. Its files go beside the first model."""
    folder = Path(tempfile.mkdtemp(dir=jobs[0].model.parent))
    command = [binaries.WRITE_LOGITS, *map(str, options)]
    logits_paths = []
    for index, job in enumerate(jobs):
        tokens_path = folder / f"tokens{index}"
        tokens_path.write_text(job.tokens_text())
        logits_paths.append(folder / f"logits{index}")
        command += [job.model, tokens_path, logits_paths[-1]]
    result = subprocess.run(
        command,
        env=binaries.environment(binaries.bin_folder(), **variables),
        capture_output=True,
        text=True,
        errors="replace",
        timeout=TIMEOUT_SECONDS,
    )
    return Run(jobs, result.returncode, result.stderr, logits_paths)


def run_with_us(jobs, options=(), **variables):
    result = run(jobs, options, GGML_AOTGEMM="1", **variables)
    for line in result.log.splitlines():
        if "aotgemm: " in line:
            print(line)
    return result


def run_without_us(jobs, options=(), **variables):
    result = run(jobs, options, GGML_AOTGEMM="0", **variables)
    assert binaries.matrices_taken(result.log) == 0
    return result


def fp32_logits(job, options=()):
    """The logits of the same quantized weights, computed in fp32 on the CPU."""
    model = model_files.write_dequantized(job.model, job.model.with_suffix(".dequantized"))
    options = ["--cache", "f32", *options]
    logits = run([Job(model, job.tokens)], options, CUDA_VISIBLE_DEVICES="").logits()
    model.unlink()
    return logits
