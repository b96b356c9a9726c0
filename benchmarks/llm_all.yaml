# The whole configuration space for two ops of specs/llm.yaml, to tune them in. The library's name
# is the same, as a tuning file names ops.
name: llm
archs: [sm_90]
dtypes: [bf16]
tiles: all
epilogues:
  linear: []
  swiglu: [swiglu]
shapes:
  - {n: 6144, k: 4096, epilogues: [linear]}
  - {n: 4096, k: 4096, epilogues: [linear]}
  - {n: 28672, k: 4096, epilogues: [linear]}
  - {n: 4096, k: 14336, epilogues: [linear]}
  - {n: 14336, k: 4096, epilogues: [swiglu]}
  - {n: 128256, k: 4096, m: [1, 16, 64, 256, 2048], epilogues: [linear]}
