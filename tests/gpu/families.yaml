# Every family of kernel, each with a plain epilogue, one with many steps, and a gated one.
name: families
archs: [sm_90]
dtypes: [fp16]
epilogues:
  linear: []
  crowded:
    - row_scale
    - bias
    - residual
    - {step: store, dtype: fp32}
    - row_sumsq
    - row_lse
tiles:
  - {backend: cute, m: 128, n: 224, cluster: [2, 1]}
  - {backend: cute, m: 192, n: 128, cluster: [1, 2]}
  - {backend: cute, m: 128, n: 80, pingpong: true, cluster: [1, 2]}
  - {backend: cute, m: 96, n: 128, pingpong: true, swap_ab: true, cluster: [2, 1]}
  - {backend: cute, m: 64, n: 64, k: 128, cluster: [2, 2]}
  - {backend: cute, m: 128, n: 96, cluster: [1, 2], split_k: 2}
  - {backend: cute, m: 64, n: 48, direct: true}
  - {backend: cute, m: 8, n: 64, k: 128, swap_ab: true, split_k: 3}
  - {backend: cute, m: 32, n: 128, swap_ab: true, split_k: 8}
  - {backend: cute, m: 112, n: 128, swap_ab: true, cluster: [2, 2], split_k: 2}
  - {backend: cute, m: 64, n: 96, k: 128, cluster: [4, 2]}
  - {backend: cute, m: 16, n: 64, k: 128, swap_ab: true, stages: 9, split_k: 2}
  - {backend: cute, m: 192, n: 128, swap_ab: true, flex: true, cluster: [1, 2]}
  - {backend: cute, m: 64, n: 64, swap_ab: true, flex: true, split_k: 2}
  - {backend: cute, m: 128, n: 64, unaligned: true}
  - {backend: cute, m: 16, n: 64, swap_ab: true, unaligned: true, split_k: 2}
  - {m: 128, n: 256, warps: 8, tma: true}
  - {m: 64, n: 64, split_k: 2, tma: true}
  - {m: 128, n: 128, warps: 8}
  - {m: 16, n: 64, k: 128, split_k: 4}
groups:
  - dtypes: [bf16]
    epilogues:
      gated: [bias, swiglu, add_c]
    tiles:
      - {backend: cute, m: 128, n: 256, cluster: [2, 1]}
      - {backend: cute, m: 128, n: 160, pingpong: true, cluster: [1, 2]}
      - {backend: cute, m: 64, n: 128, split_k: 2}
      - {backend: cute, m: 16, n: 128, swap_ab: true, split_k: 2}
      - {backend: cute, m: 64, n: 256, swap_ab: true}
      - {backend: cute, m: 128, n: 256, swap_ab: true, flex: true, cluster: [2, 1]}
      - {backend: cute, m: 64, n: 128, unaligned: true}
      - {m: 128, n: 256, warps: 8, tma: true, cluster: [2, 1]}
      - {m: 64, n: 128}
      - {m: 16, n: 64, k: 128, split_k: 4}
