# The library that install.py adds to llama.cpp. source/library.cpp finds its ops through the table of
# functions, by their steps and types. So you can change the tiles, the shapes and the names of the
# dtypes here without changing any C++.
#
# aotgemm's docs/spec.md explains the keys. A dtype gives the types of the activations (a), of the
# weights (w) and of the result (d). Each dtype gets an op for each epilogue beside it, and an epilogue
# lists the steps that follow the product. The keys at the top level describe the first such set of
# ops, and each entry of `groups` describes another.
name: llama_gemm
archs: [sm_90]
# On Llama-3-8B's prompts of 2048 tokens, the cost model would not choose the fastest tile.
tuning: spec.tuning.jsonl

# These dtypes hold the GGUF types that most downloaded files are made of, so they get the most tiles.
# Their results are fp32, as ggml's are.
dtypes: &common_dtypes
  - &q4_k {name: q4_k, a: bf16, w: int4, d: fp32, group_size: 32, zero_points: float}  # and Q4_1
  - &q5_k {name: q5_k, a: bf16, w: int5, d: fp32, group_size: 32, zero_points: float}  # and Q5_1
  - &q6_k {name: q6_k, a: bf16, w: int6, d: fp32, group_size: 16}
  - &q8_0 {name: q8_0, a: bf16, w: int8, d: fp32, group_size: 32}

# An op that can add a residual is a little slower even when it is given none. So the common dtypes
# get `linear`, which cannot, as well as `linear_add`. The other dtypes use `linear_add` for both.
epilogues:
  linear: [&bias {step: bias, dtype: fp32, optional: true}]
tile_budget: {sm_90: 18, default: 4}
# The shapes in this file are Llama-3-8B's, Qwen3-30B-A3B's and gpt-oss-20b's. They only guide
# the choice of tiles, which also considers other models' sizes. Every other shape works too.
shapes:
  - {n: 4096, k: 4096}
  - {n: 1024, k: 4096}
  - {n: 4096, k: 2048}
  - {n: 512, k: 2048}
  - {n: 128256, k: 4096, m: [1, 4, 16, 32, 64]}
  # Granite's vocabulary has an odd number of tokens, so the rows of its logits are not aligned.
  - &odd_vocabulary {n: 49155, k: 2048, m: [1, 16, 512]}

groups:
  - dtypes: *common_dtypes
    epilogues: &linear_add
      linear_add: [*bias, {step: residual, optional: true}]
    tile_budget: {sm_90: 14, default: 4}
    shapes:
      - {n: 4096, k: 4096}
      - {n: 4096, k: 14336}
      - {n: 2048, k: 4096}
  - dtypes: &other_dtypes
      - &q3_k {name: q3_k, a: bf16, w: int3, d: fp32, group_size: 16}
      - &iq4 {name: iq4, a: bf16, w: iq4, d: fp32}  # IQ4_NL and IQ4_XS
      - &q4_0 {name: q4_0, a: bf16, w: int4, d: fp32, group_size: 32}
      - &q5_0 {name: q5_0, a: bf16, w: int5, d: fp32, group_size: 32}
      - &mxfp4 {name: mxfp4, a: bf16, w: mxfp4, d: fp32}
    epilogues: *linear_add
    tile_budget: {sm_90: 12, default: 4}
    shapes:
      - {n: 4096, k: 4096}
      - {n: 1024, k: 4096}
      - {n: 4096, k: 14336}
      - *odd_vocabulary

  # An MLP's gate and up matrices. The result is bf16, because the down matrix reads it as its activations.
  # Dtypes that differ only in `d` read the same packed weights.
  - dtypes: &gated_dtypes
      - {<<: *q4_k, name: q4_k_to_bf16, d: bf16}
      - {<<: *q5_k, name: q5_k_to_bf16, d: bf16}
      - {<<: *q6_k, name: q6_k_to_bf16, d: bf16}
      - {<<: *q8_0, name: q8_0_to_bf16, d: bf16}
      - {<<: *q3_k, name: q3_k_to_bf16, d: bf16}
      - {<<: *iq4, name: iq4_to_bf16, d: bf16}
      - {<<: *q4_0, name: q4_0_to_bf16, d: bf16}
      - {<<: *q5_0, name: q5_0_to_bf16, d: bf16}
      - {<<: *mxfp4, name: mxfp4_to_bf16, d: bf16}
    epilogues:
      gated:
        - *bias
        # With the right four numbers, this one formula is SwiGLU, GeGLU or gpt-oss's gate.
        # source/patterns.cpp has those numbers, and source/library.cpp repeats this text.
        - &gate
          gate: "min(gate, limit) * sigmoid(min(gate, limit) * (slope + cubic * gate * gate)) * (clamp(up, -limit, limit) + shift)"
          operands: {cubic: scalar, limit: scalar, shift: scalar, slope: scalar}
    tile_budget: {sm_90: 9, default: 4}
    shapes: [{n: 14336, k: 4096}]

  # The experts' gate and up matrices.
  - dtypes: *gated_dtypes
    batching: grouped
    epilogues:
      experts_gated: [gather, *bias, *gate]
    tile_budget: {sm_90: 7, default: 3}
    shapes: &experts_gate_up_shapes
      - {n: 768, k: 2048, batch: 128, m: &qwen_rows [8, 32, 128, 512, 2048, 4096, 16384]}
      - &gpt_oss {n: 2880, k: 2880, batch: 32, m: [4, 16, 64, 512, 2048, 8192]}

  # The experts' down matrices. Their activations are already sorted by expert, so they need no `gather`.
  - dtypes: &all_dtypes [*q4_k, *q5_k, *q6_k, *q8_0, *q3_k, *iq4, *q4_0, *q5_0, *mxfp4]
    batching: grouped
    epilogues:
      experts_sorted: [*bias]
    tile_budget: {sm_90: 8, default: 3}
    shapes:
      - {n: 2048, k: 768, batch: 128, m: *qwen_rows}
      - *gpt_oss

  # Any other product of experts.
  - dtypes: *all_dtypes
    batching: grouped
    epilogues:
      experts: [gather, *bias]
    tile_budget: {sm_90: 5, default: 2}
    shapes: *experts_gate_up_shapes

helpers:
  norm: {helper: rms_norm, dtype: fp32, to: bf16}
  fp32_to_bf16: {helper: convert, from: fp32, to: bf16}
  bf16_to_fp32: {helper: convert, from: bf16, to: fp32}
  sort_experts: {helper: sort_experts}
  combine: {helper: dynamic_combine, dtype: fp32}
