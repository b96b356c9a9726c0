# Triton's kernels alone, on Llama-3-8B's shapes: the TMA family, and sm_80's code as PTX.
name: portable
archs: [sm_90]
backends: [triton]
dtypes: [bf16]
tiles: auto
tuning: portable.tuning.jsonl
epilogues: {linear: []}
shapes:
  - {n: 6144, k: 4096}
  - {n: 4096, k: 4096}
  - {n: 28672, k: 4096}
  - {n: 4096, k: 14336}
groups:
  - {archs: [sm_80], ptx: true, epilogues: {ptx: []}}
  - {archs: [sm_80], ptx: true, dtypes: [{name: int4, a: bf16, w: int4}]}
