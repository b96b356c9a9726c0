"""Builds examples/generate as its README says, and cuts a real model down for it."""

import json
import shutil
import tempfile
from pathlib import Path

from support import ROOT

from examples import MODEL, build_example, save_tensors

LAYERS, VOCABULARY = 6, 4096


def save_small_model(folder):
    """The model's first layers and its first tokens."""
    from huggingface_hub import hf_hub_download

    folder.mkdir()
    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
    config |= {"num_hidden_layers": LAYERS, "vocab_size": VOCABULARY}
    (folder / "config.json").write_text(json.dumps(config))
    layers = (f"model.layers.{index}." for index in range(LAYERS))
    save_tensors(folder / "model.safetensors", (*layers, "model.embed", "model.norm"), VOCABULARY)


def prepare(folder):
    import aotgemm

    shutil.rmtree(folder, ignore_errors=True)
    library = aotgemm.build(ROOT / "examples" / "generate" / "model.yaml", folder)
    save_small_model(folder / "smollm2")
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(build_example("generate", library, "", Path(scratch) / "generate"), folder)
