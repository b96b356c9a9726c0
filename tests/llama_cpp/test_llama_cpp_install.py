"""install.py adds our hooks to the pinned llama.cpp, and leaves any other checkout as it is."""

import importlib
import json
import re
import shutil
from pathlib import Path

import pytest
import yaml
from installing import BACKEND, INTEGRATION, copy_llama_cpp, install
from support import contents, run
from tools import require_tools

from aotgemm.spec.resolve import read_spec
from integrations.llama_cpp import hooks

SOURCE = f"{BACKEND}/ggml-cuda.cu"
CMAKE_LISTS = f"{BACKEND}/CMakeLists.txt"
FUNCTION_NAMES = [function.name for function in hooks.FUNCTIONS]
OUR_BLOCK = re.compile(rb"#ifdef GGML_USE_AOTGEMM\n.*?#endif // GGML_USE_AOTGEMM\n", re.DOTALL)
CMAKE_HOOK = b"include(aotgemm/aotgemm.cmake)\n"


@pytest.fixture
def checkout(pinned, tmp_path):
    return copy_llama_cpp(pinned, tmp_path / "llama.cpp")


@pytest.fixture
def installer(monkeypatch):
    """Gives install.py as a module, in which building the library takes no time."""
    monkeypatch.syspath_prepend(INTEGRATION)
    module = importlib.import_module("integrations.llama_cpp.install")
    monkeypatch.setattr(module, "build_library", lambda *_: {"libllama_gemm.a": b""})
    return module


def snapshot(folder):
    """The bytes and the date of every file under a folder, and the names of its folders."""
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) if path.is_file() else None
        for path in folder.rglob("*")
    }


def replace_once(path, old, new):
    text = path.read_text()
    assert text.count(old) == 1
    path.write_text(text.replace(old, new))


def definition_of(checkout, name):
    return hooks.find_definition((checkout / SOURCE).read_text(), name)[0]


def assert_refused(checkout, *args, message, **environment):
    before = snapshot(checkout)
    status, output = install(checkout, *args, **environment)
    assert status != 0
    assert message in output
    assert snapshot(checkout) == before


def test_the_hooks_only_add_marked_blocks(checkout):
    hooked = hooks.hooked_source(checkout / SOURCE).encode()
    without_hooks, blocks = OUR_BLOCK.subn(b"", hooked)
    assert without_hooks == (checkout / SOURCE).read_bytes()
    # One more block includes our header.
    assert blocks == sum(len(function.hooks) for function in hooks.FUNCTIONS) + 1
    cmake_lists = hooks.hooked_cmake_lists(checkout / CMAKE_LISTS).encode()
    assert cmake_lists == (checkout / CMAKE_LISTS).read_bytes() + CMAKE_HOOK


# A hook has only a line's number. These are the places that its code was written for.
@pytest.mark.parametrize(
    ("hook", "after", "before"),
    [
        ("on_free_buffer", "buffer->context", "delete"),
        ("on_new_buffer_type", "new ggml_backend_cuda_buffer_type_context", "initialized = true"),
        ("::Evaluation", "original_order[i]", "i < cgraph->n_nodes"),
        ("aotgemm.compute", "GGML_TENSOR_FLAG_COMPUTE", "ggml_cuda_try_fuse"),
        ("before_compute", "ggml_cuda_set_device", "use_cuda_graph"),
        ("on_new_backend", "new ggml_backend {", "return"),
    ],
)
def test_each_hook_is_in_its_place(checkout, hook, after, before):
    hooked = hooks.hooked_source(checkout / SOURCE).encode()
    (block,) = [block for block in OUR_BLOCK.finditer(hooked) if hook.encode() in block[0]]
    lines_before = hooked[: block.start()].decode().splitlines()[-8:]
    next_line = hooked[block.end() :].decode().splitlines()[0]
    assert any(after in line for line in lines_before)
    assert before in next_line


def test_our_files_have_none_of_the_hooked_functions_code(checkout):
    paths = [path for path in INTEGRATION.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    our_lines = {line.strip() for path in paths for line in path.read_text().splitlines()}
    their_lines = {
        line.strip()
        for name in FUNCTION_NAMES
        for line in definition_of(checkout, name).split("\n")
    }
    # Any C++ has short lines such as `static std::mutex mutex;`. And a hook may repeat the
    # statement that turns off concurrent streams, as there is no other way to write it.
    shared = {line for line in our_lines & their_lines if len(line) > 30}
    assert shared <= {"stream_ctx.concurrent_events.clear();"}


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_an_edit_inside_a_hooked_function_is_refused(checkout, name):
    definition = definition_of(checkout, name)
    replace_once(checkout / SOURCE, definition, definition.replace("{\n", "{\n    edit();\n", 1))
    assert_refused(checkout, message=f"its function {name} is not the one that they expect")


def test_a_missing_function_is_refused(checkout):
    name = FUNCTION_NAMES[-1]
    replace_once(checkout / SOURCE, definition_of(checkout, name), "")
    assert_refused(checkout, message=f"the hooks do not fit, as it has no function {name}")


def test_a_source_that_is_not_text_is_refused(checkout):
    (checkout / SOURCE).write_bytes(b"\xff\xfe")
    assert_refused(checkout, message="it is not UTF-8")


def test_a_missing_cmake_file_is_refused(checkout):
    (checkout / CMAKE_LISTS).unlink()
    assert_refused(checkout, message=CMAKE_LISTS)


def test_a_folder_that_is_no_checkout_is_refused(checkout):
    assert_refused(checkout / "ggml", message="is not the source of llama.cpp")


def test_an_unknown_arch_is_refused(checkout):
    assert_refused(checkout, "--arch", "sm_12", message="Invalid value for '--arch'")


def test_an_arch_beside_a_spec_is_refused(checkout, small_spec):
    assert_refused(checkout, "--arch", "sm_80", "--spec", small_spec, message="not with --arch")


def test_archs_go_into_a_copy_of_the_spec(installer, tmp_path):
    copy = installer.spec_for_archs(["sm_80", "sm_89"], tmp_path)
    original = yaml.safe_load((INTEGRATION / "spec.yaml").read_text())
    del original["tuning"]
    assert yaml.safe_load(copy.read_text()) == original | {"archs": ["sm_80", "sm_89"]}


def test_a_copy_for_hopper_keeps_the_tuning_file(installer, tmp_path):
    ops = read_spec(installer.spec_for_archs(["sm_80", "sm_90"], tmp_path)).ops
    assert sum(len(op.tuned) for op in ops) == 4


def test_a_spec_with_another_name_is_refused(checkout, small_spec, tmp_path):
    spec = tmp_path / "renamed.yaml"
    spec.write_text(small_spec.read_text().replace("name: llama_gemm", "name: other"))
    assert_refused(checkout, "--spec", spec, message="name has to be llama_gemm")


def test_a_wrong_spec_changes_nothing(checkout, small_spec, tmp_path):
    spec = tmp_path / "wrong.yaml"
    spec.write_text(small_spec.read_text().replace("w: int4", "w: int17"))
    assert_refused(checkout, "--spec", spec, message="int17")


def test_a_failing_compiler_changes_nothing(checkout, small_spec):
    assert_refused(checkout, "--spec", small_spec, message="the C compiler", CC="false")


@pytest.mark.parametrize(
    ("name", "hooked"), [(SOURCE, hooks.hooked_source), (CMAKE_LISTS, hooks.hooked_cmake_lists)]
)
def test_a_file_with_crlf_keeps_it(checkout, name, hooked):
    path = checkout / name
    expected = hooked(path).replace("\n", "\r\n")
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert hooked(path) == expected
    path.write_bytes(expected.encode())
    assert hooked(path) == expected


@pytest.mark.parametrize("name", [SOURCE, CMAKE_LISTS])
def test_an_edit_during_the_build_is_kept(installer, checkout, monkeypatch, name):
    def edit_and_build(*_):
        replace_once(checkout / name, first_line, first_line + "the user's edit\n")
        return {}

    first_line = (checkout / name).read_text().splitlines(keepends=True)[0]
    monkeypatch.setattr(installer, "build_library", edit_and_build)
    installer.install(checkout, installer.DEFAULT_SPEC, archs=[], jobs=None)
    assert "the user's edit" in (checkout / name).read_text()


def test_an_interruption_leaves_no_hook_without_our_files(installer, checkout, monkeypatch):
    def interrupt_at_the_library(temporary, target):
        if target.name == "libllama_gemm.a":
            raise KeyboardInterrupt
        temporary.rename(target)

    before = contents(checkout)
    monkeypatch.setattr(Path, "replace", interrupt_at_the_library)
    with pytest.raises(KeyboardInterrupt):
        installer.install(checkout, installer.DEFAULT_SPEC, archs=[], jobs=None)
    assert before.items() <= contents(checkout).items()


@pytest.mark.slow
def test_it_installs_into_llama_cpp_python(pinned, installed):
    before = contents(pinned / "vendor" / "llama.cpp")
    after = contents(installed / "vendor" / "llama.cpp")
    changed = {str(path) for path in after if after[path] != before.get(path)}
    our_names = [path.name for path in (INTEGRATION / "source").iterdir()]
    our_names += ["llama_gemm.h", "libllama_gemm.a"]
    assert changed == {SOURCE, CMAKE_LISTS, *(f"{BACKEND}/aotgemm/{name}" for name in our_names)}
    assert before.keys() <= after.keys()

    hooked = (installed / "vendor" / "llama.cpp" / SOURCE).read_bytes()
    assert OUR_BLOCK.sub(b"", hooked) == (pinned / "vendor" / "llama.cpp" / SOURCE).read_bytes()


@pytest.mark.slow
def test_it_installs_into_an_edited_llama_cpp(checkout, installed, small_spec):
    definition = definition_of(checkout, FUNCTION_NAMES[0])
    edit = "static void added_by_the_user() {\n}\n\n"
    replace_once(checkout / SOURCE, definition, edit + definition)

    status, output = install(checkout, "--spec", small_spec)
    assert status == 0, output
    assert "-DGGML_CUDA=ON -DGGML_AOTGEMM=ON" in output
    replace_once(checkout / SOURCE, edit, "")
    assert contents(checkout / BACKEND) == contents(installed / "vendor" / "llama.cpp" / BACKEND)


@pytest.mark.slow
def test_a_second_installation_only_removes_a_stale_source(installed, small_spec, tmp_path):
    checkout = shutil.copytree(installed, tmp_path / "again")
    before = snapshot(checkout)
    (checkout / "vendor" / "llama.cpp" / BACKEND / "aotgemm" / "stale.cpp").write_text("")
    status, output = install(checkout, "--spec", small_spec)
    assert status == 0, output
    assert snapshot(checkout) == before


def compile_commands(project, *definitions):
    run("cmake", "-B", "build", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", *definitions, cwd=project)
    entries = json.loads((project / "build" / "compile_commands.json").read_text())
    return {entry["file"].removeprefix(f"{project}/"): entry["command"] for entry in entries}


def test_the_cmake_option_changes_only_the_hooked_file(tmp_path):
    require_tools("cmake", "make", "c++")
    shutil.copytree(INTEGRATION / "source", tmp_path / "aotgemm")
    for name in ("ggml-cuda.cu", "kernel.cu"):
        (tmp_path / name).write_text("")
    (tmp_path / "CMakeLists.txt").write_bytes(
        b"cmake_minimum_required(VERSION 3.18)\n"
        b"project(small CXX)\n"
        b"add_library(ggml-cuda SHARED ggml-cuda.cu kernel.cu)\n"
        b"set_source_files_properties(ggml-cuda.cu kernel.cu PROPERTIES LANGUAGE CXX)\n"
        + CMAKE_HOOK
    )
    off = compile_commands(tmp_path)
    assert off.keys() == {"ggml-cuda.cu", "kernel.cu"}
    assert "GGML_USE_AOTGEMM" not in off["ggml-cuda.cu"]

    on = compile_commands(tmp_path, "-DGGML_AOTGEMM=ON")
    our_sources = {f"aotgemm/{path.name}" for path in (INTEGRATION / "source").glob("*.cpp")}
    assert on.keys() == off.keys() | our_sources
    assert "-DGGML_USE_AOTGEMM" in on["ggml-cuda.cu"]
    assert on["kernel.cu"] == off["kernel.cu"]
