# Llama-3-8B in FP8, with each way that checkpoints store their scales. Keep the one you need.
name: fp8
archs: [sm_90]
tuning: fp8.tuning.jsonl
dtypes:
  - {name: tensor, a: e4m3, w: e4m3, d: bf16, scaling: tensor}
  - {name: tensor_fast, a: e4m3, w: e4m3, d: bf16, scaling: tensor, fast_accum: true}
  - {name: row, a: e4m3, w: e4m3, d: bf16, scaling: row}
  - {name: block, a: e4m3, w: e4m3, d: bf16, scaling: block}
epilogues:
  linear: []
  swiglu: [swiglu]
shapes:
  - {n: 6144, k: 4096, epilogues: [linear]}
  - {n: 4096, k: 4096, epilogues: [linear]}
  - {n: 28672, k: 4096, epilogues: [linear]}
  - {n: 4096, k: 14336, epilogues: [linear]}
  - {n: 14336, k: 4096, epilogues: [swiglu]}
