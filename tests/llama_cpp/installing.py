"""Runs install.py as a user does, on copies of the pinned source."""

import os
import shutil
import subprocess
import sys

import yaml
from pinned_source import GGML
from support import ROOT

INTEGRATION = ROOT / "integrations" / "llama_cpp"
BACKEND = "ggml/src/ggml-cuda"

# Q4_K has an op without a residual, and grows when it is packed. MXFP4 does neither.
SMALL_SPEC_DTYPES = {"q4_k", "q4_k_to_bf16", "mxfp4", "mxfp4_to_bf16"}


def write_small_spec(folder):
    """Cuts the real spec down to two formats, and to one tile for each op.

    It has no fallbacks either. So the library refuses a call that would have been slow.
    """
    spec = yaml.safe_load((INTEGRATION / "spec.yaml").read_text())
    del spec["tuning"]
    for section in (spec, *spec["groups"]):
        section["dtypes"] = [
            dtype for dtype in section["dtypes"] if dtype["name"] in SMALL_SPEC_DTYPES
        ]
        section["tile_budget"] = 1
        section["fallback"] = False
    path = folder / "small.yaml"
    path.write_text(yaml.safe_dump(spec, sort_keys=False, default_flow_style=None))
    return path


def copy_llama_cpp(pinned, folder):
    """Makes `folder` look like a checkout of llama.cpp itself, as far as install.py can tell."""
    shutil.copytree(pinned / GGML / "src" / "ggml-cuda", folder / BACKEND)
    return folder


def install(*args, **environment):
    """Returns install.py's exit status, and all that it printed."""
    command = [sys.executable, INTEGRATION / "install.py", *map(str, args)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout + done.stderr
