"""Compares a crate's structs, constants and functions with what the C compiler makes of its header.

cffi lists what the header declares, so the crate's generator has no say in what is compared.
"""

from cffi import FFI
from rust_programs import build_program, write_program
from support import STRICT, run

from aotgemm.binding.library import declarations

RUST_HELPERS = """
fn size_of_pointee<T>(_: *const T) -> usize { std::mem::size_of::<T>() }
macro_rules! print_field {
    ($label:expr, $struct:ty, $field:ident) => {{
        let value = <$struct>::default();
        let field = std::ptr::addr_of!(value.$field);
        let offset = field as usize - std::ptr::addr_of!(value) as usize;
        println!("{} {} {}", $label, offset, size_of_pointee(field));
    }};
}
"""


def compare_with_c(library, name, folder, renamed_fields=None):
    """Prints every size, offset and value from C and from Rust, and returns the common output.

    `library` is the build's folder. `renamed_fields` maps a field's C name to its Rust name.
    """
    header = library / "include" / f"{name}.h"
    ffi = FFI()
    ffi.cdef(declarations(header))
    c_lines, rust_lines = [], []
    for c_line, rust_line in _struct_statements(ffi, renamed_fields or {}):
        c_lines.append(c_line)
        rust_lines.append(rust_line)

    symbols = ffi.dlopen(str(library / "lib" / f"lib{name}.so"))
    for symbol in dir(symbols):
        value = getattr(symbols, symbol)
        if isinstance(value, int):
            c_lines.append(f'printf("{symbol} %d\\n", {symbol});')
            rust_lines.append(f'println!("{symbol} {{}}", {symbol});')
        elif ffi.typeof(value).kind == "function":
            # This compiles only if the signatures agree, and links only if the function exists.
            signature = _rust_signature(ffi, ffi.typeof(value))
            c_lines.append(f'puts("{symbol} true");')
            rust_lines.append(f"let function: {signature} = {symbol};")
            rust_lines.append(f'println!("{symbol} {{}}", function as usize > 0);')
    c_lines.append(f"puts(AOTGEMM_INTERFACE_{name});")
    rust_lines.append(
        f"let interface = std::ffi::CStr::from_bytes_with_nul(AOTGEMM_INTERFACE_{name}).unwrap();"
        'println!("{}", interface.to_str().unwrap());'
    )

    c_source = f'#include <stdio.h>\n#include "{header}"\nint main(void) {_block(c_lines)}'
    rust_source = f"use {name}_sys::*;\n{RUST_HELPERS}\nfn main() {_block(rust_lines)}"
    write_program(folder, library / "rust" / f"{name}-sys", rust_source)
    run("cc", *STRICT, "-xc", "-", "-o", folder / "from_c", input=c_source)
    from_c = run(folder / "from_c").stdout
    assert run(build_program(folder)).stdout == from_c
    return from_c


def _struct_statements(ffi, renamed_fields):
    """Yields pairs of a C and a Rust statement, which have to print the same."""
    typedef_names, _struct_tags, _union_tags = ffi.list_types()
    for name in typedef_names:
        c_type = ffi.typeof(name)
        is_struct = c_type.kind == "struct"
        if is_struct and c_type.fields is None:
            yield "", f"let _: *const {name} = std::ptr::null();"
            continue
        yield (
            f'printf("{name} %zu %zu\\n", sizeof({name}), _Alignof({name}));',
            f'println!("{name} {{}} {{}}", '
            f"std::mem::size_of::<{name}>(), std::mem::align_of::<{name}>());",
        )
        for field, details in c_type.fields if is_struct else ():
            label = f"{name}.{field}"
            rust_field = renamed_fields.get(field, field)
            yield (
                f'printf("{label} %zu %zu\\n", '
                f"offsetof({name}, {field}), sizeof((({name} *)0)->{field}));",
                f'print_field!("{label}", {name}, {rust_field});'
                f"let _: {_rust_type(ffi, details.type)} = {name}::default().{rust_field};",
            )


def _rust_signature(ffi, function):
    parameters = ", ".join(_rust_type(ffi, parameter) for parameter in function.args)
    return f'unsafe extern "C" fn({parameters}) -> {_rust_type(ffi, function.result)}'


def _rust_type(ffi, c_type):
    """Spells a number's type. It leaves all others to Rust's inference, as cffi drops `const`."""
    if c_type.kind == "void":
        return "()"
    if c_type.kind != "primitive" or c_type.cname == "char":
        return "_"
    if c_type.cname == "size_t":
        return "usize"
    bits = 8 * ffi.sizeof(c_type)
    if c_type.cname in ("float", "double"):
        return f"f{bits}"
    is_signed = int(ffi.cast(c_type, -1)) < 0
    return f"i{bits}" if is_signed else f"u{bits}"


def _block(statements):
    return "{\n" + "\n".join(statements) + "\n}\n"
