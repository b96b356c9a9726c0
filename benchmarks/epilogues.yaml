# The ops that epilogues.py compares.
name: fused
archs: [sm_90]
dtypes: [bf16]
epilogues:
  linear: []
  bias_gelu: [bias, gelu_tanh]
  residual: [residual]
  residual_norm: [residual, store, row_sumsq, col_scale]
shapes:
  - {n: 4096, k: 4096, m: [16, 512, 4096]}
