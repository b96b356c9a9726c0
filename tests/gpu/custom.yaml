# A library with kernels of a user's own beside its GEMM.
name: custom
archs: [sm_80, sm_90]
dtypes: [fp16]
tiles: [16x16x16]
fallback: false
epilogues:
  linear: []
kernels:
  - name: norm
    file: ../user_kernels.py
    function: rms_norm
    signature: "*kbf16:16, *kbf16, *bf16:16, i32, i32, fp32"
    grid: rows
    constants: {BLOCK: [128, 256]}
  - name: scalars
    file: ../user_kernels.py
    signature: "*fp64, i1, i8, fp16, i16, i32:1, bf16, i64, u8, fp32, u64, fp64"
    grid: [1, "i8 < 0 ? -i8 : 1", "max(u8 / 100, LAST - 6)"]
    warps: 1
