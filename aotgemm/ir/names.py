"""Decides which names may appear in a generated header, and lists the symbols made from them.

C++ and Rust programs use the header too, so a name must not be a keyword of those either.
"""

import re
from collections.abc import Iterable, Sequence

MAX_LENGTH = 48
IDENTIFIER = r"^[A-Za-z_][A-Za-z0-9_]*$"

_KEYWORDS = {
    "C": """alignas alignof asm auto bool break case char const constexpr continue default do double
        else enum extern false float for goto if inline int long nullptr register restrict return
        short signed sizeof static static_assert struct switch thread_local true typedef typeof
        typeof_unqual union unsigned void volatile while""",
    "C++": """and and_eq bitand bitor catch char8_t char16_t char32_t class co_await co_return
        co_yield compl concept const_cast consteval constinit decltype delete dynamic_cast explicit
        export friend mutable namespace new noexcept not not_eq operator or or_eq private protected
        public reinterpret_cast requires static_cast template this throw try typeid typename using
        virtual wchar_t xor xor_eq""",
    "Rust": """Self abstract as async await become box crate dyn final fn gen impl in let loop macro
        match mod move mut override priv pub ref self super trait type unsafe unsized use where
        yield""",
}

_KEYWORD_SETS = {language: set(words.split()) for language, words in _KEYWORDS.items()}

# These are macros and types that the generated header, or the compiler itself, defines.
_PREDEFINED = re.compile(
    r"linux|unix|errno|offsetof|std(in|out|err)|NULL|EOF|BUFSIZ|[A-Z0-9_]+_(MAX|MIN)"
    r"|(u?int\w*|size|ptrdiff)_t|(aotgemm|AOTGEMM|AOT|PTHREAD|RTLD)_\w+"
)

# A built library's folders come first on the compiler's search paths. So a library with one of the
# names below would hide another header or library.
_SYSTEM_HEADERS = """assert complex ctype cuda dlfcn errno features fenv inttypes limits locale math
    poll pthread sched setjmp signal stdalign stdarg stdatomic stdbool stddef stdint stdio stdlib
    string strings threads time uchar unistd wchar wctype alloca endian"""
_ALWAYS_LINKED = ("c", "gcc", "gcc_s", "gcc_eh", "dl")
_COMMON_LIBRARIES = ("m", "rt", "util", "z", "cudart", "cublas")  # only some programs link these
_LLM_RUNTIMES = {
    "llama": "llama.cpp",
    "ggml": "ggml",
    "whisper": "whisper.cpp",
    "gemma": "gemma.cpp",
}

# The launcher of a user's kernel takes these in addition to the kernel's parameters.
_LAUNCHER_PARAMETERS = ("stream", "algo_id")


def check_name(name: str, longest: int = MAX_LENGTH) -> str:
    """Returns `name` if it can be a C name or a piece of one, and otherwise raises ValueError."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise ValueError(
            f"{name[:80]!r} is not a C name: use letters, digits and '_', starting with a letter"
        )
    if len(name) > longest:
        raise ValueError(f"a name can have at most {longest} characters")
    return name


def reserved(name: str, languages: Iterable[str] = _KEYWORDS) -> str | None:
    """Returns the reason why `name` cannot be a whole identifier, or None if it can."""
    for language in languages:
        if name in _KEYWORD_SETS[language]:
            return f"'{name}' is a keyword of {language}"
    return f"'{name}' is reserved in C" if _PREDEFINED.fullmatch(name) else None


def unusable_for_library(name: str) -> str | None:
    """Returns the reason why a library cannot have this name, or None if it can."""
    return reserved(name)


def what_name_hides(name: str) -> str | None:
    """Says what a library of this name would hide from some programs, or returns None.

    It is only worth a warning: a program can still name the header and the library by their paths.
    """
    if name in _ALWAYS_LINKED:
        return f"lib{name}.so will hide the system's own, which every program links"
    if name in _SYSTEM_HEADERS.split():
        return f"{name}.h will hide the system's header of that name"
    if name in _LLM_RUNTIMES:
        return f"lib{name}.so and {name}.h will collide with {_LLM_RUNTIMES[name]}'s"
    if name in _COMMON_LIBRARIES:
        return f"lib{name}.so will hide a library of that name"
    return None


def parameter_names(names: Sequence[str]) -> list[str]:
    """Returns C names for the parameters of a user's kernel.

    A name gets trailing underscores if it is reserved, or if the launcher already has it.
    """
    c_names: list[str] = []
    for name in names:
        c_name = f"{name}_" if reserved(name, ("C", "C++")) else name
        while c_name in _LAUNCHER_PARAMETERS or c_name in c_names:
            c_name += "_"
        c_names.append(c_name)
    return c_names


def kernel_symbols(name: str) -> list[str]:
    return [
        name,
        f"{name}_default",
        f"{name}_get_num_algos",
        f"{name}_get_algo_name",
        f"load_{name}",
        f"unload_{name}",
    ]


def op_symbols(op: str) -> list[str]:
    return [*kernel_symbols(op), f"{op}_query", f"{op}_params"]


def library_symbols(name: str) -> list[str]:
    return [f"load_{name}", f"unload_{name}", f"{name}_last_error", f"{name}_manifest"]
