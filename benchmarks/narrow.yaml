# Llama-3-8B's shapes with the 4-bit and 8-bit weights that specs/w4.yaml lacks.
name: narrow
archs: [sm_90]
dtypes:
  - {name: mxfp4, a: bf16, w: mxfp4}
  - {name: int8, a: bf16, w: int8, scaling: {a: none, w: row}}
  - {name: e4m3, a: bf16, w: e4m3, scaling: {a: none, w: row}}
  - {name: block, a: bf16, w: e4m3, scaling: {a: none, w: block}}
  - {name: packed, a: bf16, w: int8, group_size: 128}
tuning: narrow.tuning.jsonl
epilogues: {linear: []}
shapes:
  - {n: 6144, k: 4096}
  - {n: 4096, k: 4096}
  - {n: 28672, k: 4096}
  - {n: 4096, k: 14336}
