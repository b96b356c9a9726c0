# Every tile for two ops of specs/llm.yaml, so that tuning can choose among them all. The library
# has the same name as that one, because a tuning file refers to ops by their full names.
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
