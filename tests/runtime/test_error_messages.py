"""NAME_last_error() belongs to a thread, and the manual's Go reads it on the right one."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from support import INVALID_ARGUMENT, ROOT, Call, run
from tools import require_tools

# Each goroutine makes a mistake of its own, and expects the message about that one.
GO_MAIN = """
func main() {
	if err := checkHeader(); err != nil {
		panic(err)
	}
	var wrong atomic.Int32
	var group sync.WaitGroup
	for size := 1000; size < 1064; size++ {
		group.Add(1)
		go func(size int) {
			defer group.Done()
			for round := 0; round < 20; round++ {
				err := checked(func() C.aotgemm_status {
					problem := C.aotgemm_problem{size: C.uint32_t(size)}
					status := C.sample_linear_bf16_default(nil, &problem, nil)
					runtime.Gosched() // as the scheduler may do at any time
					return status
				})
				if !strings.Contains(err.Error(), fmt.Sprintf("size is %d,", size)) {
					wrong.Add(1)
				}
			}
		}(size)
	}
	group.Wait()
	fmt.Print(wrong.Load())
}
"""


def manuals_go():
    (source,) = re.findall(r"```go\n(.*?)```", (ROOT / "docs" / "c-abi.md").read_text(), re.S)
    return source


def test_each_thread_reads_its_own_message(library, driver):
    sizes = range(1000, 1004)
    all_have_failed = Barrier(len(sizes), timeout=60)
    calls = {size: Call(library.ops["sample_linear_bf16"]) for size in sizes}

    def message_after_failing(size):
        calls[size].problem.size = size
        assert calls[size].run(driver.stream()) == INVALID_ARGUMENT
        all_have_failed.wait()
        return library.last_error()

    with ThreadPoolExecutor(len(sizes)) as pool:
        for size, message in zip(sizes, pool.map(message_after_failing, sizes), strict=True):
            assert f"size is {size}," in message
    assert library.last_error() == ""


def test_the_manuals_go_holds_its_thread_from_the_call_to_the_message():
    steps = r"runtime\.LockOSThread\(\)\s+defer runtime\.UnlockOSThread\(\).*call\(\).*_last_error"
    assert re.search(steps, manuals_go(), re.S)


def test_the_manuals_go_gets_the_right_messages(sample, tmp_path):
    require_tools("go", "pkg-config")
    imports = "".join(f'\t"{name}"\n' for name in ("fmt", "strings", "sync", "sync/atomic"))
    source = manuals_go().replace("moe", "sample").replace("import (\n", f"import (\n{imports}")
    (tmp_path / "main.go").write_text(source + GO_MAIN)
    environment = os.environ | {
        "CC": "cc",
        "CGO_ENABLED": "1",
        "PKG_CONFIG_PATH": str(sample / "lib" / "pkgconfig"),
        "LD_LIBRARY_PATH": str(sample / "lib"),
    }
    assert run("go", "run", "main.go", cwd=tmp_path, env=environment).stdout == "0"
