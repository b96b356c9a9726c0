"""The hooks: the few lines that install.py inserts into llama.cpp's own files.

A hook goes before a certain line of a certain function. A line's number means something only if the
function is the one that the hook was written for, so each function has a digest of its text. The
rest of the file may change freely. source/hooks.h declares what the hooks call.
"""

import hashlib
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

from aotgemm.errors import InputError

PINNED_VERSION = "the llama.cpp in the source package of llama-cpp-python 0.3.38"


@dataclass(frozen=True)
class Hook:
    before_line: int  # The line with the function's name is line 1.
    code: str


@dataclass(frozen=True)
class Function:
    """A function of ggml-cuda.cu, with its hooks in the order of their lines."""

    name: str
    digest: str
    hooks: tuple[Hook, ...]


_INCLUDE = '#include "aotgemm/hooks.h"'

_NEW_BUFFER_TYPE = """
for (int gpu = 0; gpu < ggml_backend_cuda_get_device_count(); gpu++) {
    const bool is_hopper = ggml_cuda_info().devices[gpu].cc == GGML_CUDA_CC_HOPPER;
    ggml_aotgemm::on_new_buffer_type(&ggml_backend_cuda_buffer_types[gpu], is_hopper);
}
"""

_BEFORE_THE_NODES = """
ggml_aotgemm::Evaluation aotgemm(ggml_backend_cuda_buffer_type(cuda_ctx->device), cgraph);
ggml_cuda_pool_alloc<char> aotgemm_scratch(cuda_ctx->pool());
if (aotgemm.scratch_bytes() > 0) {
    aotgemm.use_scratch(aotgemm_scratch.alloc(aotgemm.scratch_bytes()));
    // Our nodes share their scratch memory, so they cannot run on several streams at once.
    stream_ctx.concurrent_events.clear();
}
"""

_AT_EACH_NODE = """
if (aotgemm.compute(i, cuda_ctx->stream())) {
    continue;
}
// This lasts until the end of the loop's body, so that no fusion below reaches a node of ours.
const ggml_aotgemm::ScopedNodeLimit aotgemm_limit = aotgemm.hide_our_nodes_after(i);
"""

FUNCTIONS = (
    Function(
        name="ggml_backend_cuda_buffer_free_buffer",
        digest="bcf12327fe444afc",
        # The hook goes before the buffer's memory is freed.
        hooks=(Hook(3, "ggml_aotgemm::on_free_buffer(buffer);"),),
    ),
    Function(
        name="ggml_backend_cuda_buffer_type",
        digest="340c36d04b5530a2",
        # The hook goes after the loop that sets up each GPU's buffer type.
        hooks=(Hook(21, _NEW_BUFFER_TYPE),),
    ),
    Function(
        name="ggml_cuda_graph_evaluate_and_capture",
        digest="c32e18b4847b987b",
        # The first goes before the loop that computes the nodes. The second goes inside that loop,
        # before the call of ggml_cuda_try_fuse.
        hooks=(Hook(106, _BEFORE_THE_NODES), Hook(157, _AT_EACH_NODE)),
    ),
    Function(
        name="ggml_backend_cuda_graph_compute",
        digest="7b9b9ce7183507f8",
        # The hook goes right after the device is set, and so before any capture begins.
        hooks=(Hook(6, "ggml_aotgemm::before_compute(backend, cuda_ctx->stream(), cgraph);"),),
    ),
    Function(
        name="ggml_backend_cuda_init",
        digest="8cc669b2f24503d0",
        # The hook goes before the new backend is returned.
        hooks=(Hook(20, "ggml_aotgemm::on_new_backend(cuda_backend);"),),
    ),
)

# Without the CMake option, the preprocessor removes every hook. These two lines also let a later
# installation find the hooks, and replace them.
_BEGIN = "#ifdef GGML_USE_AOTGEMM\n"
_END = "#endif // GGML_USE_AOTGEMM\n"

_CMAKE_HOOK = "include(aotgemm/aotgemm.cmake)\n"


def hooked_source(path: Path) -> str:
    """Returns the text of ggml-cuda.cu with the hooks. Raises InputError if they do not fit."""
    text = _read(path)
    text = re.sub(f"{re.escape(_BEGIN)}.*?{re.escape(_END)}", "", text, flags=re.DOTALL)
    for function in FUNCTIONS:
        definition = find_definition(text, function.name)
        if definition is None:
            raise _do_not_fit(path, f"it has no function {function.name}")
        if digest_of(definition[0]) != function.digest:
            reason = f"its function {function.name} is not the one that they expect"
            raise _do_not_fit(path, f"{reason} (its digest is {digest_of(definition[0])})")
        hooked = _with_hooks(definition[0], function.hooks)
        text = text[: definition.start()] + hooked + text[definition.end() :]
    return _with_line_ends_of(path, _as_block(_INCLUDE, indent="") + text)


def hooked_cmake_lists(path: Path) -> str:
    """Returns the text of ggml-cuda's CMakeLists.txt, with a last line that includes our file."""
    text = _read(path).replace(_CMAKE_HOOK, "").rstrip("\n") + "\n" + _CMAKE_HOOK
    return _with_line_ends_of(path, text)


def find_definition(text: str, name: str) -> re.Match[str] | None:
    """In ggml's style, a function's first line and its closing brace are not indented."""
    return re.search(rf"^\w[^\n]* {name}\([^\n]*\{{\n.*?^\}}\n", text, re.MULTILINE | re.DOTALL)


def digest_of(definition: str) -> str:
    return hashlib.sha256(definition.encode()).hexdigest()[:16]


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except UnicodeDecodeError:
        raise _do_not_fit(path, "it is not UTF-8") from None


def _with_line_ends_of(path: Path, text: str) -> str:
    """Reading turns CRLF into LF. If it stayed so, git would show every line as changed."""
    return text.replace("\n", "\r\n") if b"\r\n" in path.read_bytes() else text


def _with_hooks(definition: str, hooks: tuple[Hook, ...]) -> str:
    lines = definition.splitlines(keepends=True)
    # The last hook goes in first, so that it does not move the lines of the others.
    for hook in reversed(hooks):
        next_line = lines[hook.before_line - 1]
        indent = next_line.removesuffix(next_line.lstrip())
        lines.insert(hook.before_line - 1, _as_block(hook.code, indent))
    return "".join(lines)


def _as_block(code: str, indent: str) -> str:
    return _BEGIN + textwrap.indent(code.strip(), indent) + "\n" + _END


def _do_not_fit(path: Path, reason: str) -> InputError:
    return InputError(
        f"{path}: the hooks do not fit, as {reason}. They were written for {PINNED_VERSION}. "
        "Nothing was changed."
    )
