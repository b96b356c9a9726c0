"""The preload never breaks a working program. When in doubt, it passes the call on.

Each test is a small program that works on a mock of cuBLAS. It runs without the preload and then
with it. Each product must then go where it went before, or be served on the same stream.
"""

import os
import sys
from functools import cache
from textwrap import dedent

import pytest
from cublas_mock import FUTURE_ATTRIBUTE, mock_cublas
from support import C_SOURCES, ROOT, STRICT, link_flags, run

from aotgemm.formats.call_log import read_log

pytestmark = pytest.mark.slow

SERVED, PASSED_ON = "served", "passed on"


class Files:
    """Compiles each library and program once."""

    def __init__(self, folder, driver):
        self.folder = folder
        self.driver = driver
        self.compile = cache(self._compile)

    def _compile(self, source, *flags):
        path = self.folder / f"compiled{len(list(self.folder.iterdir()))}"
        run("cc", *STRICT, "-O2", C_SOURCES / source, "-o", path, *flags, "-ldl")
        return str(path)

    def cublas(self, major, label=None):
        return str(mock_cublas(self.folder, major, label)[0])

    def _linked_with(self, major, label=None):
        blas, lt = mock_cublas(self.folder, major, label)
        return blas, lt, f"-Wl,-rpath,{blas.parent}"

    def extension(self, major):
        return self.compile("cublas_extension.c", "-shared", "-fPIC", *self._linked_with(major))

    def unlinked_extension(self):
        """Its references name no version, and the loader binds them to whatever is global."""
        return self.compile("cublas_extension.c", "-shared", "-fPIC")

    def stubs(self, major, *flags):
        library = f'-DSTUBS_FOR="{self.cublas(major)}"'
        return self.compile("cublas_extension.c", "-shared", "-fPIC", library, *flags)

    def stress(self):
        return self.compile("cublas_stress.c", *self._linked_with(13), *link_flags(self.driver))


@pytest.fixture(scope="module")
def files(tmp_path_factory, standin_file):
    return Files(tmp_path_factory.mktemp("programs"), standin_file)


@pytest.fixture(scope="module")
def stand_in(built):
    return built("tests/specs/cublas.yaml") / "cublas"


@pytest.fixture(scope="module")
def preload(stand_in):
    return str(stand_in / "libsmall_preload.so")


@pytest.fixture
def python(standin_file):
    """Runs a program, which can use all that cublas_program.py defines."""

    def start(program, **variables):
        environment = {
            "STANDIN_DRIVER": standin_file,
            "PYTHONPATH": ROOT / "tests" / "support",
            **variables,
        }
        environment = os.environ | {name: str(value) for name, value in environment.items()}
        text = "from cublas_program import *\n" + dedent(program)
        return run(sys.executable, "-S", "-c", text, env=environment, timeout=120)

    return start


@pytest.fixture
def outcomes(python, preload, tmp_path):
    """Runs a program without and with the preload, and gives SERVED or PASSED_ON per product.

    It fails unless every product goes where it went before, or is served on the same stream.
    """

    def compare(program, after_preload="", **variables):
        alone = python(program, LD_PRELOAD=after_preload, **variables).stdout.splitlines()
        variables |= {"LD_PRELOAD": f"{preload} {after_preload}", "AOTGEMM_LOG": tmp_path / "log"}
        in_front = python(program, **variables).stdout.splitlines()
        results = []
        for expected, got in zip(alone, in_front, strict=True):
            assert got in (expected, "served" + expected[expected.index(" on stream ") :])
            results.append(PASSED_ON if got == expected else SERVED)
        return results

    return compare


@pytest.mark.parametrize("mode", ["os.RTLD_LOCAL", "os.RTLD_GLOBAL"])
@pytest.mark.parametrize("major", [11, 12, 13])
def test_an_extension_that_is_linked_with_cublas(files, outcomes, major, mode):
    program = f"""
        user = User({files.extension(major)!r}, {mode}).start().describe()
        user.two_gemms()
        user.matmul()
    """
    assert outcomes(program) == [SERVED, PASSED_ON, SERVED]


def test_an_extension_that_counts_on_a_global_cublas(files, outcomes):
    program = f"""
        direct({files.cublas(13)!r})
        direct({files.cublas(12)!r}, os.RTLD_GLOBAL)
        User({files.unlinked_extension()!r}).start().two_gemms()
    """
    assert outcomes(program) == [SERVED, PASSED_ON]


def test_a_version_that_we_do_not_know_is_left_alone(files, outcomes):
    program = f"""
        User({files.extension(14)!r}).start().gemm()
        User({files.stubs(14)!r}).start().gemm()
    """
    assert outcomes(program) == [PASSED_ON, PASSED_ON]


def test_lazy_stubs_are_served_and_logged(files, outcomes, tmp_path):
    assert outcomes(f"User({files.stubs(12)!r}).start().two_gemms()") == [SERVED, PASSED_ON]
    calls = [(call.function, call.served, call.k) for call in read_log(tmp_path / "log")]
    assert calls == [("cublasGemmEx", True, 32), ("cublasGemmEx", False, 32)]


def test_stubs_that_do_not_show_which_library_they_opened_get_their_calls_back(files, outcomes):
    program = f"User({files.stubs(12, '-DKEEPS_NOTHING')!r}).start().two_gemms()"
    assert outcomes(program) == [PASSED_ON, PASSED_ON]


@pytest.mark.parametrize("mode", ["os.RTLD_LOCAL", "os.RTLD_GLOBAL"])
@pytest.mark.parametrize("order", ["stubs first", "stubs last"])
def test_lazy_stubs_beside_another_version(files, outcomes, order, mode):
    """This happens in a program that uses both faster-whisper and PyTorch.

    A global cuBLAS that comes first replaces the stubs.
    """
    loads = [
        f"stubs = User({files.stubs(12)!r})",
        f"linked = User({files.extension(13)!r}, {mode})",
    ]
    lines = loads if order == "stubs first" else loads[::-1]
    lines += ["linked.start()", "stubs.start().two_gemms()", "linked.two_gemms()"]
    assert outcomes("\n".join(lines)) == [SERVED, PASSED_ON] * 2


@pytest.mark.parametrize("mode", ["os.RTLD_LOCAL", "os.RTLD_GLOBAL"])
def test_each_object_goes_to_the_version_that_made_it(files, outcomes, mode):
    program = f"""
        paths = {[files.extension(major) for major in (13, 12, 11)]!r}
        users = [User(path, {mode}).start().describe() for path in paths]
        for user in users:
            user.two_gemms()
            user.two_gemms(function="tail_call")
            user.matmul()
            user.LtMatmulDescSetAttribute(user.operation, 15, byref(c_int(64)), c_int64(4))
            user.matmul()
    """
    assert outcomes(program) == [SERVED, PASSED_ON] * 9


def test_two_copies_of_one_version(files, outcomes):
    """The loader binds an extension to a global copy if there is one by then."""
    program = f"""
        early = User({files.extension(12)!r})
        direct({files.cublas(12, "copy")!r}, os.RTLD_GLOBAL)
        late = User({files.unlinked_extension()!r})
        early.start().two_gemms()
        late.start().two_gemms()
    """
    assert outcomes(program) == [SERVED, PASSED_ON] * 2


@pytest.mark.parametrize("probe", ["cublasCreate_v2", "cublasGemmEx", "cublasLtMatmul"])
@pytest.mark.parametrize("mode", ["os.RTLD_LOCAL", "os.RTLD_GLOBAL"])
def test_a_program_that_asks_whether_cublas_is_loaded(files, outcomes, probe, mode):
    program = f"""
        is_loaded = hasattr(ctypes.CDLL(None), {probe!r})
        user = direct(None) if is_loaded else direct({files.cublas(12)!r}, {mode})
        user.start().gemm()
        product(user.Dgemm_v2, user.handle)
    """
    assert outcomes(program) == [PASSED_ON, PASSED_ON]


def test_a_program_that_asks_for_a_symbol_version_is_served(files, outcomes):
    """The GPU tests reach the preload in this way."""
    program = f"""
        user = direct({files.cublas(13)!r}, os.RTLD_GLOBAL).start()
        dlvsym = ctypes.CDLL(None).dlvsym
        dlvsym.restype = c_void_p
        user.GemmEx = ctypes.CFUNCTYPE(c_int)(dlvsym(None, b"cublasGemmEx", b"libcublas.so.13"))
        user.two_gemms()
    """
    assert outcomes(program) == [SERVED, PASSED_ON]


def test_a_program_that_uses_only_dlsym_is_told_why_its_log_is_empty(
    files, outcomes, python, preload, tmp_path
):
    program = f"direct({files.cublas(13)!r}).start().gemm()"
    assert outcomes(program) == [PASSED_ON]
    logging = {"LD_PRELOAD": preload, "AOTGEMM_LOG": tmp_path / "log"}
    (message,) = python(program, **logging).stderr.splitlines()
    assert "no GEMM reached the preload" in message and "LD_LIBRARY_PATH" in message
    assert python(program, LD_PRELOAD=preload).stderr == ""
    assert python("pass", **logging).stderr == ""
    assert python(f"User({files.extension(13)!r}).start().gemm()", **logging).stderr == ""


def test_alone_a_program_finds_the_stand_in_by_its_plain_name(python, stand_in):
    program = """
        user = direct("libcublas.so").start()
        lt = direct("libcublasLt.so").describe()
        user.gemm()
        lt.handle = user.handle
        lt.matmul()
    """
    lines = python(program, LD_LIBRARY_PATH=stand_in).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["served", "served"]


def test_a_handle_is_used_with_the_settings_that_it_really_has(files, outcomes):
    program = f"""
        user = User({files.extension(13)!r}).start()
        behind = direct({files.cublas(13)!r})
        behind.SetStream_v2(user.handle, OTHER_STREAM)
        user.gemm()

        behind.SetPointerMode_v2(user.handle, 1)
        user.gemm(alpha=c_void_p(64))  # reading this on the host would crash
        behind.SetPointerMode_v2(user.handle, 0)

        behind.SetSmCountTarget(user.handle, 16)
        user.gemm()
        behind.SetSmCountTarget(user.handle, 0)

        behind.SetMathMode(user.handle, 1 << 20)
        user.gemm()

        user.handle = behind.start().handle
        user.gemm()
    """
    assert outcomes(program) == [SERVED, PASSED_ON, PASSED_ON, PASSED_ON, SERVED]


def test_a_workspace_that_may_have_been_replaced_is_not_used(files, python, preload, stand_in):
    """Only the tile that splits K uses a workspace, and it has four times the CTAs."""
    program = f"""
        user = User({files.extension(13)!r}).start()
        user.SetWorkspace_v2(user.handle, WORKSPACE, c_int64(1 << 24))
        user.gemm(BF16, k=16384)
        x, y, z = last_launch().grid
        print(x * y * z)
    """
    assert python(program, LD_LIBRARY_PATH=stand_in).stdout.split()[-1] == "8"
    assert python(program, LD_PRELOAD=preload).stdout.split()[-1] == "2"


def test_a_descriptor_is_used_with_the_attributes_that_it_really_has(files, outcomes):
    program = f"""
        user = User({files.extension(13)!r}).start().describe()
        behind = direct({files.cublas(13)!r})
        for number, value in ((5, 1), ({FUTURE_ATTRIBUTE}, 1), (41, 8)):
            behind.LtMatmulDescSetAttribute(user.operation, number, byref(c_int(value)), c_int64(4))
            user.matmul()
            behind.LtMatmulDescSetAttribute(user.operation, number, byref(c_int(0)), c_int64(4))
            user.matmul()

        user.layout = ctypes.create_string_buffer(112)
        behind.LtMatrixLayoutInit_internal(user.layout, c_int64(112), FP16, *[c_int64(64)] * 3)
        user.matmul()
    """
    assert outcomes(program) == [PASSED_ON, SERVED] * 3 + [SERVED]


def test_the_real_librarys_calls_to_itself_are_left_alone(files, outcomes):
    program = f"""
        user = User({files.extension(13)!r}).start()
        half_one, half_zero = byref(c_int(0x3C00)), ZERO
        product(user.Hgemm, user.handle, 1, 0, 64, 8, 32, half_one, A, 33, B, 32, half_zero, C, 64)
    """
    assert outcomes(program) == [PASSED_ON]


def test_another_preloaded_library_still_sees_what_is_passed_on(files, outcomes):
    program = f"User({files.extension(13)!r}, os.RTLD_GLOBAL).start().two_gemms()"
    tracer = files.compile("cublas_tracer.c", "-shared", "-fPIC")
    assert outcomes(program, after_preload=tracer) == [SERVED, PASSED_ON]


def test_a_failure_of_the_driver_passes_the_call_on(files, outcomes):
    program = f"""
        user = User({files.extension(13)!r}).start()
        driver.standin_fail(b"cuLibraryLoadData", 1)
        user.gemm()
        user.gemm()
    """
    assert outcomes(program) == [PASSED_ON, SERVED]


@pytest.mark.parametrize(
    ("override", "expected"), [("", [PASSED_ON, SERVED]), ("0", [PASSED_ON, PASSED_ON])]
)
def test_pointer_arrays_of_fp32_are_served_only_with_fast_math(files, outcomes, override, expected):
    """Otherwise cuBLAS takes matrices at any address, and the host cannot see where they are."""
    program = f"""
        user = User({files.extension(13)!r}).start()
        user.sgemm_batched()
        user.SetMathMode(user.handle, 3)
        user.sgemm_batched()
    """
    assert outcomes(program, NVIDIA_TF32_OVERRIDE=override) == expected


@pytest.mark.parametrize(("flags", "expected"), [("0", SERVED), ("8", PASSED_ON)])
def test_batch_invariance_in_the_environment(files, outcomes, flags, expected):
    program = f"""
        user = User({files.extension(13)!r}).start().describe()
        user.gemm()
        user.matmul()
    """
    assert outcomes(program, CUBLAS_BATCH_INVARIANCE_FLAGS=flags) == [expected] * 2


@pytest.mark.parametrize(
    ("number", "value", "expected"),
    [(3, "c_int(2)", SERVED), (3, "c_int(0)", PASSED_ON), (12, "c_int64(1)", PASSED_ON)],
)
def test_a_preference_that_restricts_the_arithmetic(files, outcomes, number, value, expected):
    """Attribute 3 is the reduction schemes allowed, and 12 is the instructions."""
    program = f"""
        user = User({files.extension(13)!r}).start().describe()
        behind = direct({files.cublas(13)!r})
        preference = c_void_p()
        value = {value}
        behind.LtMatmulPreferenceCreate(byref(preference))
        size = c_int64(ctypes.sizeof(value))
        assert behind.LtMatmulPreferenceSetAttribute(preference, {number}, byref(value), size) == 0
        arguments = [user.handle, user.operation, *[user.layout] * 4, preference, 1, None, None]
        assert user.LtMatmulAlgoGetHeuristic(*arguments) == 0
        user.matmul()
    """
    assert outcomes(program) == [expected]


@pytest.fixture(params=["alone", "in front"])
def either_way(request, stand_in, preload):
    return {"LD_LIBRARY_PATH": stand_in} if request.param == "alone" else {"LD_PRELOAD": preload}


def test_one_switch_turns_overlap_off(files, python, either_way):
    program = f"User({files.extension(13)!r}).start().gemm(); print(last_launch().overlaps)"
    assert python(program, **either_way).stdout.split()[-1] == "1"
    assert python(program, AOTGEMM_NO_OVERLAP=1, **either_way).stdout.split()[-1] == "0"


def stress(files, task, **variables):
    variables = {name: str(value) for name, value in variables.items()}
    return run(files.stress(), task, env=os.environ | variables | {"MOCK_IS_QUIET": "1"})


@pytest.mark.parametrize("logs", [False, True])
def test_a_child_does_not_hang_if_another_thread_was_in_a_call(files, either_way, tmp_path, logs):
    log = tmp_path / "log" if logs else ""
    assert stress(files, "forks", AOTGEMM_LOG=log, **either_way).stdout == "100 children ended\n"


def test_a_log_of_a_million_shapes_stays_small_and_has_every_kind(files, preload, tmp_path):
    done = stress(files, "shapes", LD_PRELOAD=preload, AOTGEMM_LOG=tmp_path / "log")
    assert int(done.stdout) < 8 << 10  # KiB
    (message,) = done.stderr.splitlines()
    assert "has 65536 shapes" in message
    *shapes, new_kind = (tmp_path / "log").read_text().splitlines()
    assert len(set(shapes)) == len(shapes) == 65536
    assert '"precision": "tf32"' in new_kind


# What a program does before its first call, and the reason that the message gives.
UNWRITABLE_LOGS = {
    "no folder": ("os.environ['AOTGEMM_LOG'] += '/missing/log'", "No such file"),
    "full disk": ("os.environ['AOTGEMM_LOG'] = '/dev/full'", "No space left"),
    "size limit": ("resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))", "File too large"),
    "no reader": ("os.mkfifo(path)", "No such device"),
    "reader left": (
        "os.mkfifo(path); end = os.open(path, os.O_RDWR); user.gemm(k=16); os.close(end)",
        "Broken pipe",
    ),
}


@pytest.mark.parametrize("case", UNWRITABLE_LOGS)
def test_a_log_that_cannot_be_written_costs_one_line(files, python, preload, tmp_path, case):
    preparation, reason = UNWRITABLE_LOGS[case]
    program = f"""
        import resource, signal
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)  # as in a C program
        user = User({files.extension(13)!r}).start()
        path = os.environ["AOTGEMM_LOG"]
        {preparation}
        for k in (32, 64, 96):
            user.gemm(k=k)
    """
    done = python(program, LD_PRELOAD=preload, AOTGEMM_LOG=tmp_path / "log")
    (message,) = done.stderr.splitlines()
    assert message.startswith("aotgemm: cannot write AOTGEMM_LOG=") and reason in message
    assert done.stdout.count("served") >= 3


def test_the_log_never_writes_into_a_file_of_the_program(files, python, preload, tmp_path):
    program = f"""
        user = User({files.extension(13)!r}).start()
        user.gemm()
        os.closerange(3, 100)
        for _ in range(20):
            os.open({str(tmp_path / "data")!r}, os.O_WRONLY | os.O_CREAT)
        user.gemm(k=64)
    """
    done = python(program, LD_PRELOAD=preload, AOTGEMM_LOG=tmp_path / "log")
    assert (tmp_path / "data").read_text() == ""
    assert "cannot write AOTGEMM_LOG" in done.stderr
