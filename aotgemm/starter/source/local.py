"""A model on this machine: a folder, or one of its files."""

from pathlib import Path

from safetensors import SafetensorError, safe_open

from aotgemm.errors import InputError, warn
from aotgemm.starter.source.checkpoint import (
    Checkpoint,
    Tensor,
    shards,
    whole_files,
    with_settings,
)
from aotgemm.starter.source.config import read_config

_INDEX = ".index.json"
_MAX_INDEX_BYTES = 64 << 20


def read_local(path: Path) -> Checkpoint:
    if path.is_dir():
        return _folder(path)
    if path.suffix == ".gguf":
        return _gguf(path)
    if path.name.endswith((".safetensors", _INDEX)):
        config = path.with_name("config.json")
        return with_settings(config, str(config if config.exists() else path), _safetensors(path))
    return with_settings(path, str(path), {})


def _folder(folder: Path) -> Checkpoint:
    config = folder / "config.json"
    for pattern in (f"model.safetensors{_INDEX}", "model.safetensors", "*.safetensors", "*.gguf"):
        names = whole_files([path.name for path in folder.glob(pattern)])
        if len(names) > 1 and not config.exists():
            raise InputError(f"{folder} has several checkpoints; name one of {', '.join(names)}")
        if len(names) == 1 and not config.exists():
            return read_local(folder / names[0])
        if len(names) == 1 and pattern != "*.gguf":
            try:
                tensors = _safetensors(folder / names[0])
            except InputError as error:  # a clone without its large files is common
                warn(f"{error}; so the spec comes from the config alone")
                tensors = {}
            return with_settings(config, str(config), tensors)
    if not config.exists():
        raise InputError(f"{folder} has no config.json, and no safetensors or GGUF file")
    return read_local(config)


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"{path}: there is no such file")
    return path


def _gguf(path: Path) -> Checkpoint:
    from aotgemm.starter.source.gguf_file import from_headers, read_header

    files = [_existing(path.with_name(name)) for name in shards(path.name)]
    return from_headers((read_header(file, str(file)) for file in files), str(path))


def _safetensors(path: Path) -> dict[str, Tensor]:
    names = shards(path.name)
    if path.name.endswith(_INDEX):
        files = read_config(path, str(path), _MAX_INDEX_BYTES).section("weight_map")
        names = sorted(set(map(str, files.values.values())))
    tensors = {}
    for each in (_existing(path.parent / name) for name in names):
        try:
            with safe_open(each, "numpy") as file:
                for name in file.keys():  # noqa: SIM118 (it is no dict)
                    header = file.get_slice(name)
                    tensors[name] = Tensor(header.get_dtype(), tuple(header.get_shape()))
        except SafetensorError as error:
            raise InputError(f"{each}: not a whole safetensors file: {error}") from None
    if not tensors:
        raise InputError(f"{path}: it has no tensors")
    return tensors
