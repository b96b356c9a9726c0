"""The object that `aotgemm.load` returns: a built library whose functions take arrays.

An array is anything on a GPU that supports DLPack or `__cuda_array_interface__`.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from aotgemm.binding import library
from aotgemm.binding.caller import Caller
from aotgemm.binding.helper_wrappers import (
    call_helper,
    call_packer,
    call_sorted_packer,
    call_user_kernel,
)
from aotgemm.binding.op_wrapper import Op
from aotgemm.errors import unknown


class Library:
    """Has an attribute for each op, helper and kernel, with or without the library's name."""

    def __init__(self, folder: Path) -> None:
        c_library = library.Library(folder)
        caller = Caller(c_library)
        self.name = c_library.name
        self.functions: dict[str, Callable[..., Any]] = {}
        for name, op in c_library.ops.items():
            self.functions[name] = Op(caller, op)
        for name, helper in c_library.helpers.items():
            wrapper = call_packer if helper.kind == "pack" else call_helper
            self.functions[name] = partial(wrapper, caller, helper)
        for helper in c_library.helpers.values():
            if helper.size_name:  # This function takes only integers, so it needs no wrapper.
                self.functions[helper.size_name] = getattr(c_library.c, helper.size_name)
            if helper.sorted_name:
                self.functions[helper.sorted_name] = partial(call_sorted_packer, caller, helper)
        for name in c_library.kernels:
            self.functions[name] = partial(call_user_kernel, caller, name)

    def __getattr__(self, name: str) -> Any:
        # Reading through `vars` avoids endless recursion on an instance that has no attributes
        # yet, such as one that `copy` is making.
        functions = vars(self).get("functions", {})
        library_name = vars(self).get("name")
        for full_name in (name, f"{library_name}_{name}"):
            if full_name in functions:
                return functions[full_name]
        raise AttributeError(unknown("function", name, functions))
