# The GEMMs of Llama-3-8B. Other sizes work too: shapes only say what to be fastest at.
name: llm
archs: [sm_80, sm_90]
dtypes: [bf16, fp16]
tiles: auto
epilogues:
  linear: []
  bias: [bias]
  residual: [residual]
  swiglu: [swiglu]
shapes:
  - {n: 6144, k: 4096, epilogues: [linear, bias]}             # q, k and v
  - {n: 4096, k: 4096, epilogues: [linear, bias, residual]}   # attention output
  - {n: 14336, k: 4096, epilogues: [swiglu]}                  # gate and up, fused
  - {n: 28672, k: 4096, epilogues: [linear]}                  # gate and up, as one matrix
  - {n: 4096, k: 14336, epilogues: [linear, residual]}        # down
  - {n: 128256, k: 4096, m: [1, 16, 64, 256, 2048], epilogues: [linear]}   # head
