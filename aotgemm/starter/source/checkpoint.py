"""A model, as far as its files tell without their weights."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from aotgemm.starter.source.config import Config, read_config

# Where a quantizer leaves its settings if they are not in config.json, and the method of each.
_SIDE_FILES = {
    "hf_quant_config.json": "modelopt",
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
}
SETTINGS_FILES = ("config.json", *_SIDE_FILES)
_INNER_KEYS = ("text_config", "llm_config", "language_config")


class Tensor(NamedTuple):
    type: str  # in the file's own words: BF16, F8_E4M3, Q4_K
    shape: tuple[int, ...]  # the contiguous axis comes last


@dataclass(frozen=True)
class Checkpoint:
    config: Config  # the language model's; it may be empty
    quantization: Config
    tensors: dict[str, Tensor] = field(default_factory=dict)  # none, from a config alone
    multimodal: bool = False
    gguf: bool = False


def with_settings(path: Path, source: str, tensors: dict[str, Tensor]) -> Checkpoint:
    """`path` is where the config is, if there is one."""
    outer = read_config(path, source) if path.exists() else Config(source, {})
    inner = next((outer.section(key) for key in _INNER_KEYS if outer.get(key)), None)
    config = inner.over(outer.values) if inner else outer
    settings = config.section("quantization_config")
    settings = settings if settings.values else config.section("compression_config")
    for name, method in _SIDE_FILES.items():
        if settings.get("quant_method") is None and (path.parent / name).is_file():
            side = read_config(path.parent / name, str(Path(source).with_name(name)))
            settings = side.section("quantization") if side.get("quantization") else side
            settings = settings.over({"quant_method": method})
    return Checkpoint(config, settings, tensors, inner is not None)


def shards(name: str) -> list[str]:
    """The names of all the files that a checkpoint is split into, given one of them."""
    if not (match := re.fullmatch(r"(.*-)(\d+)(-of-(\d{1,6})\.\w+)", name)):
        return [name]
    start, number, end, count = match.groups()
    return [f"{start}{i:0{len(number)}}{end}" for i in range(1, int(count) + 1)]


def whole_files(names: list[str]) -> list[str]:
    """One name for each checkpoint, however it is split. A projector is no model."""
    return sorted({(shards(name) or [name])[0] for name in names if "mmproj" not in name})
