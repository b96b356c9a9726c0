"""Writes safetensors files with a header and no data, so they can have a real model's sizes."""

import json
import math

_BYTES = {"BF16": 2, "F32": 4, "I32": 4, "I64": 8, "I8": 1, "U8": 1, "F8_E4M3": 1, "F8_E8M0": 1}


def write_model(folder, config, tensors):
    """`tensors` maps each name to its type and its shape. The file's data is a hole."""
    header = {}
    end = 0
    for name, (dtype, *shape) in tensors.items():
        start, end = end, end + _BYTES[dtype] * math.prod(shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)
    (folder / "config.json").write_text(json.dumps(config))
    return folder
