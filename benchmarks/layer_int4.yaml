# The ops of specs/layer.yaml that fuse a whole Llama-3-8B layer, in int4 and with no tuning file.
name: layer_int4
archs: [sm_90]
dtypes: [{name: int4, a: bf16, w: int4, group_size: 128}]
epilogues:
  qkv: [rms_parts, {step: rope, head_dim: 128, dtype: fp32}, kv_cache]
  out: [residual, store, part_sumsq, col_scale]
  gate_up: [rms_parts, swiglu]
shapes:
  - {n: 6144, k: 4096, epilogues: [qkv]}
  - {n: 4096, k: 4096, epilogues: [out]}
  - {n: 14336, k: 4096, epilogues: [gate_up]}
  - {n: 4096, k: 14336, epilogues: [out]}
