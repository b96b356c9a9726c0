# Ops of specs/layer.yaml without the steps that between_gemms.py measures.
name: unfused
archs: [sm_90]
dtypes: [{name: fp8, a: e4m3, w: e4m3, d: bf16, scaling: block}]
tuning: unfused.tuning.jsonl
epilogues:
  out: [residual, store, part_sumsq, col_scale]
  gate_up: [rms_parts, swiglu]
shapes:
  - {n: 4096, k: 4096, epilogues: [out]}
  - {n: 14336, k: 4096, epilogues: [gate_up]}
  - {n: 4096, k: 14336, epilogues: [out]}
groups:
  - dtypes: [bf16]
    batching: grouped
    epilogues: {experts_in: [swiglu]}
    shapes: [{n: 768, k: 2048, batch: 128, m: [8, 128, 1024, 16384]}]
