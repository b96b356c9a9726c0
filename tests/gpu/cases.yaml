# The ops of test_cases.py.
name: cases
archs: [sm_90]
dtypes: [fp16]
epilogues:
  bias_relu: [bias, relu]
  add_c: [add_c]
  swiglu: [swiglu]
  late: [row_scale, bias, residual]
  lse: [bias, row_lse]
tiles:
  - {backend: cute, m: 128, n: 128, cluster: [2, 1], pingpong: true}
  - {backend: cute, m: 64, n: 64, split_k: 2}
  - {backend: cute, m: 8, n: 128, swap_ab: true, split_k: 4}
  - {backend: cute, m: 32, n: 128, swap_ab: true}
  - {backend: cute, m: 64, n: 32, stages: 10}
  - 64x64x64
  - {m: 16, n: 64, split_k: 4}
groups:
  - dtypes: [{name: wide, a: bf16, w: bf16, d: fp32}]
    epilogues:
      invariant: [scale, bias, gelu, tanh, silu, residual]
    tiles:
      - {backend: cute, m: 8, n: 64, k: 128, swap_ab: true}
      - {backend: cute, m: 8, n: 64, k: 128, swap_ab: true, split_k: 4}
      - {backend: cute, m: 64, n: 48, k: 128}
      - {backend: cute, m: 96, n: 128, swap_ab: true, cluster: [2, 1]}
      - {backend: cute, m: 128, n: 192, pingpong: true, cluster: [2, 1]}
  - dtypes: [{name: e4m3, a: e4m3, w: e4m3, d: fp32}, {name: e4m3_bf16, a: e4m3, w: e4m3, d: bf16}]
    epilogues: {linear: []}
    tiles:
      - {backend: cute, m: 128, n: 256, cluster: [2, 1]}
      - {backend: cute, m: 64, n: 64, k: 256, direct: true}
      - {backend: cute, m: 8, n: 64, k: 512, swap_ab: true, split_k: 2}
      - {m: 64, n: 64, k: 256, stages: 3, direct: true}
      - {m: 16, n: 64, split_k: 4}
  - dtypes: [{name: block, a: e4m3, w: e4m3, d: fp32, scaling: block}]
    batching: grouped
    epilogues: {experts: [bias]}
  - dtypes: [fp16]
    batching: grouped
    epilogues: {experts: []}
  - dtypes: [{name: block, a: e4m3, w: e4m3, d: fp32, scaling: block}]
    epilogues: {late: [bias]}
  - dtypes: [int8]
    epilogues:
      accumulate: [scale, {step: add_c, dtype: int32}]
    tiles: [64x64x64, {m: 16, n: 64, split_k: 4}]
  - dtypes: [bf16]
    fallback: false
    tiles: [{backend: cute, m: 64, n: 64}]
    epilogues:
      most: [
        {step: residual, as: r0}, {step: residual, as: r1}, {step: residual, as: r2},
        {step: residual, as: r3}, {step: residual, as: r4}, {step: residual, as: r5},
        {step: residual, as: r6}, {step: residual, as: r7}, {step: residual, as: r8},
        {step: residual, as: r9}, {step: residual, as: r10}, {step: residual, as: r11},
        {step: residual, as: r12}, {step: residual, as: r13}, {step: residual, as: r14},
        {step: residual, as: r15}, {step: residual, as: r16}, {step: residual, as: r17},
        {step: residual, as: r18}, {step: residual, as: r19}, {step: residual, as: r20},
        {step: residual, as: r21}, {step: residual, as: r22}, {step: residual, as: r23},
        {step: residual, as: r24}, {step: residual, as: r25}, {step: residual, as: r26},
        {step: residual, as: r27}, {step: residual, as: r28},
      ]
