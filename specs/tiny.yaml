# The smallest spec with both back ends. It builds in seconds.
name: tiny
archs: [sm_80, sm_90]
dtypes: [bf16]
tiles:
  - 64x64x32
  - {backend: cute, m: 16, n: 64, k: 128, swap_ab: true, split_k: 2}
epilogues:
  linear: []
shapes:
  - {n: 512, k: 512, m: [1, 128]}
