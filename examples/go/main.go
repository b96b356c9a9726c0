// This program computes y += x @ w^T in one kernel.
package main

// #cgo pkg-config: decoder
// #include <stdlib.h>
// #include "decoder.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"unsafe"
)

const m, n, k = 5, 96, 64

// These are the bits of three numbers in bf16.
const half, one, thirtyThree = 0x3f00, 0x3f80, 0x4204

func main() {
	// CUDA's current context and the library's last error both belong to an OS thread.
	// Without this, Go may move the goroutine to another thread between two calls.
	runtime.LockOSThread()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	// A library that was rebuilt with other fields would misread this program's params.
	header := C.CString(C.AOTGEMM_INTERFACE_decoder)
	defer C.free(unsafe.Pointer(header))
	if err := checkStatus(C.aotgemm_check_header_decoder(header)); err != nil {
		return err
	}

	if err := startDriver(); err != nil {
		return err
	}
	// Loading waits for the GPU, so a program does it once, at its start.
	if err := checkStatus(C.load_decoder()); err != nil {
		return err
	}

	x, err := filled(m, k, one)
	if err != nil {
		return err
	}
	w, err := filled(n, k, half)
	if err != nil {
		return err
	}
	y, err := filled(m, n, one)
	if err != nil {
		return err
	}

	// cgo lets C read these two structs, because no pointer in them points to Go's memory.
	problem := C.aotgemm_problem{
		size: C.sizeof_aotgemm_problem,
		m:    m,
		n:    n,
		k:    k,
		a:    x,
		w:    w,
		d:    C.aotgemm_output{data: y.data, row_stride: n, col_stride: 1},
	}
	params := C.decoder_down_bf16_params{residual: y}
	if err := checkStatus(C.decoder_down_bf16_default(nil, &problem, &params)); err != nil {
		return err
	}
	return checkResult(y.data)
}

// checkStatus has to run on the OS thread that made the call.
func checkStatus(status C.aotgemm_status) error {
	if status == C.AOTGEMM_OK {
		return nil
	}
	return errors.New(C.GoString(C.decoder_last_error()))
}

// filled allocates a row-major bf16 matrix on the GPU, with one value everywhere.
func filled(rows, cols int, value uint16) (C.aotgemm_input, error) {
	values := make([]uint16, rows*cols)
	for i := range values {
		values[i] = value
	}
	data, err := upload(values)
	return C.aotgemm_input{data: data, row_stride: C.int64_t(cols), col_stride: 1}, err
}

func checkResult(y unsafe.Pointer) error {
	result, err := download(y, m*n)
	if err != nil {
		return err
	}
	right := 0
	for _, bits := range result {
		if bits == thirtyThree {
			right++
		}
	}
	fmt.Printf("%d of %d elements are 33\n", right, len(result))
	if right != len(result) {
		return errors.New("some are wrong")
	}
	return nil
}
