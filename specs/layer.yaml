# All of a layer but its attention. Llama-3-8B takes four launches, and five in block-scaled FP8.
name: layer
archs: [sm_90]
dtypes: [bf16]
tuning: layer.tuning.jsonl
epilogues:
  qkv: &qkv [rms_parts, {step: rope, head_dim: 128, dtype: fp32}, kv_cache]
  # The attention's output and the MLP's. Each adds to the hidden state, and starts the next RMSNorm.
  out: [residual, store, part_sumsq, col_scale]
  gate_up: [rms_parts, swiglu]
  head: [rms_parts, row_argmax]
shapes:
  - {n: 6144, k: 4096, epilogues: [qkv]}
  - {n: 4096, k: 4096, epilogues: [out]}
  - {n: 14336, k: 4096, epilogues: [gate_up]}
  - {n: 4096, k: 14336, epilogues: [out]}
  - {n: 128256, k: 4096, m: [1, 16, 64, 256], epilogues: [head]}
groups:
  - dtypes: [{name: fp8, a: e4m3, w: e4m3, d: bf16, scaling: block}]
    epilogues:
      qkv: *qkv
      out: [residual, store, part_sumsq, col_scale, quantize]
      gate_up: [rms_parts, swiglu, quantize]
  # The experts of Qwen3-30B-A3B.
  - batching: grouped
    epilogues:
      experts_in: [gather, swiglu]
      experts_out: []
    shapes:
      - {n: 768, k: 2048, batch: 128, m: &rows [8, 128, 1024, 16384], epilogues: [experts_in]}
      - {n: 2048, k: 768, batch: 128, m: *rows, epilogues: [experts_out]}
helpers:
  norm: {helper: rms_norm}
  route: {helper: route, experts: 128, top_k: 8}
  combine: {helper: combine, top_k: 8}
