# These tf32 tiles cover each path by which A or W can reach the tensor cores.
name: rounding
archs: [sm_90]
dtypes: [tf32]
epilogues: {linear: [], gated: [swiglu]}
tiles:
  - {backend: cute, m: 128, n: 128, cluster: [2, 1]}
  - {backend: cute, m: 128, n: 128, swap_ab: true, flex: true}
  - {backend: cute, m: 64, n: 64, unaligned: true}
  - {backend: cute, m: 32, n: 128, swap_ab: true, split_k: 2, unaligned: true}
  - {m: 128, n: 128, warps: 8, tma: true}
  - {m: 64, n: 64}
  - {m: 16, n: 64, split_k: 2}
groups:
  - {archs: [sm_80], ptx: true, epilogues: {ptx: []}, tiles: [{m: 64, n: 64}]}
