# Llama-3-8B's 44 shapes, with weights stored as [K, N].
name: kn
archs: [sm_90]
dtypes: [bf16]
layouts: [mk_kn]
epilogues:
  linear: []
shapes:
  - {n: 6144, k: 4096}
  - {n: 4096, k: 4096}
  - {n: 28672, k: 4096}
  - {n: 4096, k: 14336}
