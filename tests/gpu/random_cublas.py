"""Runs a share of the random calls, and prints each one's status and fault as JSON.

    python random_cublas.py FOLDER SHARE SHARES

FOLDER has libcublas.so.13 and libcublasLt.so.13. A preloaded library comes before them.
"""

import json
import sys

import cublas_calls

from aotgemm.check.gpu import Memory, gpu


def main(folder, share, shares):
    arena, workspace = Memory(cublas_calls.ARENA_BYTES), Memory(cublas_calls.ARENA_BYTES)
    blas, lt = cublas_calls.linked(folder)
    for number in range(int(share), cublas_calls.COUNT, int(shares)):
        call = cublas_calls.random_call(number)
        before = cublas_calls.filled_arena(call, arena.address)
        arena.upload(before)
        status = cublas_calls.run(blas, lt, call, arena.address, gpu().stream, workspace.address)
        fault = cublas_calls.fault_in(call, before, arena.download(0, call.used), status)
        print("call", json.dumps([number, status, fault]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
