# 4-bit weights: Llama-3-8B in int4, and the experts of gpt-oss-20b in MXFP4.
name: w4
archs: [sm_80, sm_90]
dtypes: [{name: int4, a: bf16, w: int4, group_size: 128}]
tuning: w4.tuning.jsonl
epilogues:
  linear: []
  residual: [residual]
  swiglu: [swiglu]
  residual_norm: [residual, store, row_sumsq, col_scale]
  norm_swiglu: [rms_scale, swiglu]
shapes:
  # q, k and v; the attention's output
  - {n: 6144, k: 4096, epilogues: [linear]}
  - {n: 4096, k: 4096, epilogues: [linear, residual, residual_norm]}
  # gate and up, fused or as one matrix; down
  - {n: 14336, k: 4096, epilogues: [swiglu, norm_swiglu]}
  - {n: 28672, k: 4096, epilogues: [linear]}
  - {n: 4096, k: 14336, epilogues: [linear, residual, residual_norm]}
groups:
  - dtypes: [{name: mxfp4, a: bf16, w: mxfp4}]
    batching: grouped
    epilogues:
      gate_up: [bias, {gate: "min(gate, 7) * sigmoid(1.702 * min(gate, 7)) * (clamp(up, -7, 7) + 1)"}]
      down: [bias]
    shapes:
      - {n: 2880, k: 2880, batch: 32, m: [4, 64, 256, 1024, 4096, 16384]}
