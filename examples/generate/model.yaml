# This has every kernel that generate.cpp launches. Only the weights are ever in FP8 or int4, because
# with one token at a time, only their bytes limit the speed. The program finds each op by its steps
# and its weights, so the names of the dtypes and of the epilogues do not matter to it.
name: model
archs: [sm_80, sm_90]  # sm_86 and sm_89 run the code of sm_80
ptx: true  # for every later GPU, such as Blackwell
dtypes:
  - bf16
  - {name: fp8, a: bf16, w: e4m3, group_size: 128}
  - {name: int4, a: bf16, w: int4, group_size: 128, zero_points: true}
epilogues:
  linear: [rms_parts]
# A few tiles keep this build short. Each op has a CuTe tile for Hopper, and a Triton tile for every
# GPU. Leave `tiles` out, and list `shapes`, for full speed.
tiles:
  - {backend: cute, m: 8, n: 128, k: 128, swap_ab: true, split_k: 4}
  - {m: 16, n: 128, k: 64, swap_ab: true, split_k: 4}
groups:
  - epilogues:
      out: [residual, store, part_sumsq, col_scale]
    tiles:
      - {backend: cute, m: 8, n: 64, k: 256, swap_ab: true, split_k: 2}
      - {m: 8, n: 64, k: 128, swap_ab: true, split_k: 4}
  - epilogues:
      gate_up: [rms_parts, swiglu]
    tiles: &wide
      - {backend: cute, m: 8, n: 128, k: 128, swap_ab: true}
      - {m: 16, n: 128, k: 64, swap_ab: true}
  - dtypes: [bf16]
    epilogues:
      logits: [rms_parts, {step: row_argmax, optional: true}]
    tiles: *wide
  - batching: grouped
    epilogues:
      experts_in: [gather, swiglu]
      experts_out: []
    tiles: *wide
helpers:
  norm: {helper: rms_norm}
  # These three take the model's sizes as arguments.
  rope: {helper: rope, table_dtype: fp32}
  route: {helper: dynamic_route}
  combine: {helper: dynamic_combine}
kernels:
  - name: embed
    file: kernels.py
    signature: "*bf16, *i32, *i64, *bf16, i32"
    grid: cdiv(width, 1024)
  - name: attend
    file: kernels.py
    signature: "*bf16, *bf16:16, *bf16:16, *i64, *bf16, i32, i32, i32, i32:16, MAX_DIM"
    grid: q_heads
    constants: {MAX_DIM: [128, 256, 1024]}
  - name: advance
    file: kernels.py
    signature: "*i32, *i64, *i32, i32"
    grid: 1
