# The GEMMs of Llama-3-8B. Other sizes work too: shapes only say what to be fastest at.
name: llm
archs: [sm_80, sm_90]
dtypes: [bf16, fp16]
tiles: auto
tuning: llm.tuning.jsonl
epilogues:
  linear: []
  bias: [bias]
  residual: [residual]
  swiglu: [swiglu]
  # A fused RMSNorm: the GEMM before it sums the squares, and the GEMM after it divides.
  residual_norm: [residual, store, row_sumsq, col_scale]
  norm_swiglu: [rms_scale, swiglu]
  lse: [row_lse]
shapes:
  # q, k and v; the attention's output
  - {n: 6144, k: 4096, epilogues: [linear, bias]}
  - {n: 4096, k: 4096, epilogues: [linear, bias, residual, residual_norm]}
  # gate and up, fused or as one matrix; down
  - {n: 14336, k: 4096, epilogues: [swiglu, norm_swiglu]}
  - {n: 28672, k: 4096, epilogues: [linear]}
  - {n: 4096, k: 14336, epilogues: [linear, residual, residual_norm]}
  # the head
  - {n: 128256, k: 4096, m: [1, 16, 64, 256, 2048], epilogues: [linear, lse]}
