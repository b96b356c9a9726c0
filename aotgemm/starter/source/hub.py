"""A model on the Hugging Face Hub. Only its settings and its headers are fetched."""

import tempfile
from contextlib import suppress
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import disable_progress_bars

from aotgemm.errors import AotgemmError, InputError, warn
from aotgemm.starter.source.checkpoint import (
    SETTINGS_FILES,
    Checkpoint,
    Tensor,
    shards,
    whole_files,
    with_settings,
)
from aotgemm.starter.source.gguf_file import Header, from_headers, read_header

_HEADER_STEP, _MAX_HEADER = 2 << 20, 64 << 20


def read_hub(model: str) -> Checkpoint:
    """`model` is OWNER/NAME, or OWNER/NAME/FILE.gguf."""
    disable_progress_bars()
    try:
        return _gguf(model) if model.endswith(".gguf") and model.count("/") > 1 else _repo(model)
    except AotgemmError:
        raise
    except errors.GatedRepoError:
        raise InputError(f"{model} is gated: ask for access, and run `hf auth login`") from None
    except (errors.HFValidationError, errors.RepositoryNotFoundError):
        raise InputError(f"{model!r} is no file, no folder and no model on Hugging Face") from None
    except Exception as error:  # the network's own errors have no common class
        raise AotgemmError(f"cannot fetch {model}: {_first_line(error)}") from None


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _fetch_settings(model: str) -> Path:
    """Returns where the config is, if there is one. Not every mirror can list a commit's files, so
    each is asked for by name. Offline, the cache has to have only the config."""
    folder = Path(model)
    for name in SETTINGS_FILES:
        needed = name == "config.json"
        with suppress(errors.RemoteEntryNotFoundError if needed else errors.EntryNotFoundError):
            folder = Path(hub.hf_hub_download(model, name)).parent
    return folder / "config.json"


def _repo(model: str) -> Checkpoint:
    config = _fetch_settings(model)
    tensors: dict[str, Tensor] = {}
    try:
        for file in hub.get_safetensors_metadata(model).files_metadata.values():
            tensors |= {name: Tensor(t.dtype, tuple(t.shape)) for name, t in file.tensors.items()}
    except errors.NotASafetensorsRepoError:
        names = whole_files([name for name in hub.list_repo_files(model) if name.endswith(".gguf")])
        if len(names) == 1:
            return _gguf(f"{model}/{names[0]}")
        if names:
            choices = ", ".join(names)
            raise InputError(f"{model} has several GGUF files; add /FILE, of {choices}") from None
    except Exception as error:  # offline, the settings can still come from the cache
        reason = _first_line(error)
        warn(f"cannot fetch the headers of {model}: {reason}; the spec comes from the config alone")
    if not tensors and not config.exists():
        raise InputError(f"{model} has no config.json, and no safetensors or GGUF file")
    return with_settings(config, f"{model}/config.json", tensors)


def _gguf(name: str) -> Checkpoint:
    return from_headers(map(_gguf_header, shards(name)), name)


def _gguf_header(name: str) -> Header:
    """The library reads only whole files, and a header does not say its length. So this fills the
    start of a sparse file, step by step, until the header lies within that."""
    remote = hub.HfFileSystem()
    with remote.open(name, block_size=_HEADER_STEP) as file, tempfile.NamedTemporaryFile() as copy:
        copy.truncate(remote.size(name))
        while copy.tell() < _MAX_HEADER and copy.write(file.read(_HEADER_STEP)):
            copy.flush()
            with suppress(InputError):
                if (header := read_header(Path(copy.name), name)).size <= copy.tell():
                    return header
    raise InputError(f"{name}: no GGUF header lies in its first {_MAX_HEADER >> 20} MiB")
