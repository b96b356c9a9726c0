# A variant of each kernel family. In ../2/families is what release 2 built from the same spec.
name: third
archs: [90]
dtypes: [bf16]
epilogues: {linear: []}
shapes: [{m: 64, n: 4096, k: 4096}]
fallback: false
tiles:
  - {backend: cute, m: 32, n: 64, stages: 2, swap_ab: true, flex: true, direct: false, cluster: [4, 2]}
  - {m: 16, n: 16, k: 32, stages: 2, warps: 1, split_k: 2, tma: true}
