"""Records the specs that a release's `init` writes for GGUF files, for test_init_released.py.

Run it in a checkout of that release. TESTS is the folder of the tests that this script is in:

    PYTHONPATH=.:TESTS/support python TESTS/stored/init/record.py TESTS/stored/init/RELEASE.jsonl
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from model_gguf import write_mixed_gguf

Q4_K_M = {"*": "Q4_K", "blk.1.attn_v": "Q6_K", "blk.1.ffn_down": "Q6_K", "output": "Q6_K"}
Q5_K_M = Q4_K_M | {"*": "Q5_K"}
EVERY_TYPE = {
    "*": "Q4_K",
    "attn_k": "Q5_K",
    "blk.0.attn_v": "Q5_K",
    "blk.1.attn_v": "Q8_0",
    "attn_output": "MXFP4",
    "blk.0.ffn_gate": "Q4_0",
    "ffn_down": "Q6_K",
    "token_embd": "F16",
}

# Each case has the arguments of write_mixed_gguf, and then init's options.
CASES = [
    ({"types": Q4_K_M}, {}),
    ({"types": Q5_K_M}, {"fuse": True}),
    ({"types": Q5_K_M}, {"tp": 2, "dtype": "bf16"}),
    ({"types": {"*": "Q6_K"}}, {"fuse": True, "dtype": "fp32"}),
    ({"types": EVERY_TYPE}, {}),
    ({"types": EVERY_TYPE}, {"fuse": True}),
    ({"types": EVERY_TYPE, "architecture": "unknown"}, {}),
    # No op multiplies by these tables, so their types did not stop release 2.
    ({"types": Q4_K_M | {"token_embd": "Q4_1"}}, {}),
    ({"types": Q5_K_M | {"token_embd": "Q3_K"}, "architecture": "unknown"}, {}),
    # This table has more weights than either quantized type, and fewer than both together.
    ({"types": {"*": "Q5_K", "ffn_gate": "Q6_K", "ffn_up": "Q6_K", "token_embd": "F32"},
      "vocabulary": 4096}, {}),
]  # fmt: skip


def run_init(path, options):
    command = [sys.executable, "-m", "aotgemm", "init", str(path), "--name=t", "--arch=sm_90"]
    for option, value in options.items():
        command.append(f"--{option}" if value is True else f"--{option}={value}")
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


if __name__ == "__main__":
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        for model, options in CASES:
            path = write_mixed_gguf(Path(folder) / "model.gguf", **model)
            spec = run_init(path, options)
            lines.append(json.dumps({"model": model, "options": options, "spec": spec}) + "\n")
    Path(sys.argv[1]).write_text("".join(lines))
