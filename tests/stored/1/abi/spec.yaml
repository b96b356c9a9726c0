# first.h and symbols.txt are what release 1 built from this spec.
name: first
archs: [sm_90]
dtypes: [{name: fp8, a: e4m3, w: e4m3, d: bf16, scaling: row}]
batching: grouped
tiles: [16x32x32]
fallback: false
epilogues:
  gated: [scale, bias, swiglu, row_sumsq]
kernels:
  - name: add
    file: ../../../user_kernels.py
    signature: "*fp32, *fp32, *fp32, i32, i32, 256"
    grid: cdiv(n, BLOCK)
