"""The crate's generator, on C that is written here to have every construct that it knows."""

import pytest
from rust_layouts import compare_with_c
from rust_programs import build_program, write_program
from support import STRICT, run
from tools import require_tools

from aotgemm.link.rust_crate import crate_files
from aotgemm.link.rust_declarations import translate

HEADER = """
#include <stddef.h>
#include <stdint.h>
/* aotgemm: begin declarations */
enum { ODD_FIRST, ODD_SECOND, ODD_NEGATIVE = -4, ODD_NEXT, ODD_BITS = 1 << 4 | ODD_SECOND };
typedef enum { ODD_LENGTH = 0x3 } odd_kind;
typedef struct odd_handle odd_handle;
typedef struct odd_entry odd_entry;
typedef int32_t (*odd_callback)(const odd_entry *, double fn);
struct odd_entry {
    uint8_t type; /* "); compile_error!("a comment became code"); ``` */
    double self;
    int16_t type_, in;
    odd_kind kind;
    const char *const *names;
    char text[ODD_LENGTH];
    uint16_t grid[2][3];
    odd_handle *handle;
    const odd_entry *next;
    odd_callback callback;
    void (*finish)(void);
    size_t count;
};
int32_t odd_call(const odd_entry *self, const int64_t sizes[2], float None, int8_t _, unsigned as);
/* aotgemm: end declarations */
#define AOTGEMM_INTERFACE_odd \\
    "call:01234567;" \\
    "more:89abcdef;"
#define SOMETHING_ELSE "other"
"""
SOURCE = """
#include "include/odd.h"
int32_t odd_call(const odd_entry *entry, const int64_t sizes[2], float a, int8_t b, unsigned c) {
    return entry->callback ? entry->callback(entry, sizes[1] + a + b + c) : -1;
}
"""
CALLER = """
use odd_sys::*;
unsafe extern "C" fn add(entry: *const odd_entry, value: f64) -> i32 {
    (value + (*entry).self_) as i32
}
fn main() {
    let mut entry = odd_entry { self_: 10000.0, ..Default::default() };
    let _: (*const *const std::os::raw::c_char, *mut odd_handle) = (entry.names, entry.handle);
    for callback in [None, Some(add as _)] {
        entry.callback = callback;
        println!("{}", unsafe { odd_call(&entry, [0, 1000].as_ptr(), 200.0, -1, 35) });
    }
}
"""


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """A folder like a build's, for HEADER and SOURCE."""
    require_tools("cargo")
    folder = tmp_path_factory.mktemp("odd")
    files = crate_files("odd", HEADER, "1.2.3") | {"include/odd.h": HEADER, "lib/odd.c": SOURCE}
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    run("cc", *STRICT, "-fPIC", "-I..", "-c", "odd.c", cwd=folder / "lib")
    run("cc", "-shared", "odd.o", "-o", "libodd.so", cwd=folder / "lib")
    run("ar", "rcs", "libodd.a", "odd.o", cwd=folder / "lib")
    return folder


def test_rust_and_c_agree_on_every_layout(odd, tmp_path):
    renamed = {"type": "type__", "self": "self_", "in": "in_"}
    printed = compare_with_c(odd, "odd", tmp_path, renamed).splitlines()
    assert {"odd_entry.self 8 8", "ODD_NEXT -3", "ODD_BITS 17", "odd_call true"} <= set(printed)
    assert printed[-1] == "call:01234567;more:89abcdef;"


def test_a_function_pointer_may_be_null_or_a_rust_function(odd, tmp_path):
    write_program(tmp_path, odd / "rust" / "odd-sys", CALLER)
    assert run(build_program(tmp_path)).stdout.split() == ["-1", "11234"]


def test_no_comment_reaches_the_crate():
    assert not any("became code" in text for text in crate_files("odd", HEADER, "1.2.3").values())


@pytest.mark.parametrize(
    "declaration",
    [
        "typedef union { int a; float b; } either;",
        "typedef struct { int a : 3; } bits;",
        "int print(const char *format, ...);",
        "long long wide(void);",
    ],
)
def test_c_that_it_cannot_translate_is_refused(declaration):
    with pytest.raises(NotImplementedError, match="cannot declare"):
        translate(declaration)
