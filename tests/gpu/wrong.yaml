# The first four epilogues are two pairs with the same operands. test_wrong_kernels.py checks the
# second op of a pair against the reference of the first, which has to fail.
name: wrong
archs: [sm_90]
dtypes: [bf16]
tiles: [64x64x64]
fallback: false
epilogues:
  root: [{expr: sqrt(x)}]
  root_without_nan: [{expr: sqrt(abs(x))}]
  clamped: [{gate: "silu(min(gate, 7)) * (up + 1)"}]
  unclamped: [{gate: silu(gate) * (up + 1)}]
groups:
  - dtypes: [{name: int8, a: int8, w: int8, d: int8}]
    epilogues: {linear: []}
  - dtypes: [{name: fp8, a: e4m3, w: e4m3, d: bf16}]
    epilogues: {sum: [row_sumsq], lse: [row_lse]}
