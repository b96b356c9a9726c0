# One library for any model, for a runtime that learns its model only when it starts. It finds each
# matrix's op in the library's table of functions, as docs/run-time.md describes.
#
# To build it for Hopper alone, change `archs` and remove `ptx`:
#
#     sed -e 's/^archs:.*/archs: [sm_90]/' -e '/^ptx:/d' specs/any.yaml > any_sm90.yaml
#     aotgemm build any_sm90.yaml
#
# The activations are bf16, or e4m3 with FP8 weights, or fp16 with fp16 weights. MXFP4 and symmetric
# int4 weights take either bf16 or e4m3. Three kinds of matrix need some work when you load them:
#
# - Pack quantized weights with any_pack_DTYPE. FP8 weights are used as they are stored.
# - Convert fp32 weights, such as Whisper's, with any_fp32_to_bf16 or any_fp32_to_fp16.
# - Transpose weights that are stored as [K, N], such as GPT-2's and Llama-4's experts. Otherwise only
#   the slow fallback can read them. any_copy_bf16 and any_copy_fp16 take any strides, so they can do it.
name: any
archs: [sm_80, sm_89, sm_90, sm_100, sm_120]
# The PTX runs only on GPUs that have no cubin from `archs`, and a kernel takes more room as PTX. So
# the budgets below give it few tiles.
ptx: true

# These three dtypes are the most used. Each is exactly the dtype that `aotgemm init` would choose
# for such weights, and they get the most tiles.
dtypes: &common_dtypes
  - bf16
  - &fp8_block {name: fp8_block, a: e4m3, w: e4m3, d: bf16, scaling: block}
  - {name: int4_g128, a: bf16, w: int4, group_size: 128}  # symmetric GPTQ and compressed-tensors

# `plain` is a product with no steps. `linear`, below, gives the same results if its bias and residual
# are null. But even a null residual needs shared memory, which leaves less for the main loop's
# stages. So the common dtypes have both ops.
epilogues:
  plain: []
tile_budget: {sm_90: 24, ptx: 2, default: 4}
# The shapes in this file are Llama-3-8B's and Qwen3-30B-A3B's, except for those of DeepSeek's router
# and of the gates of gpt-oss and DeepSeek-V4.
# `tiles: auto` gives as much weight to the sizes of other models as to these.
shapes:
  - {n: 6144, k: 4096}
  - {n: 5120, k: 2048}
  - {n: 128, k: 2048}
  - {n: 128256, k: 4096, m: [1, 16, 64, 256]}

groups:
  # A product with an optional bias and an optional residual.
  - dtypes: *common_dtypes
    epilogues: &linear
      linear: [{step: bias, optional: true}, {step: residual, optional: true}]
    tile_budget: {sm_90: 20, ptx: 2, default: 4}
    shapes:
      - {n: 4096, k: 4096}
      - {n: 4096, k: 14336}
      - {n: 2048, k: 4096}
  # The comments name what each dtype holds. A number in parentheses is the bits that a weight takes
  # in its file, and the number after the arrow is the bits that it takes when it is packed.
  - dtypes: &other_dtypes
      - fp16
      # A scale for each row, or for the whole tensor. Pass a single scale with a row_stride of 0.
      - {name: fp8_row, a: e4m3, w: e4m3, d: bf16, scaling: row}
      # Q3_K (3.44) -> 4
      - {name: int3, a: bf16, w: int3, group_size: 16}
      # Q4_0 (4.5), Q4_K (4.5), Q4_1 (5), AWQ (4.16), and all other 4-bit integers -> 5
      - {name: int4_g32, a: bf16, w: int4, group_size: 32, zero_points: float}
      # IQ4_XS (4.25), IQ4_NL (4.5) -> 4.5
      - {name: iq4, a: bf16, w: iq4}
      # Q5_0 (5.5), Q5_K (5.5), Q5_1 (6) -> 6
      - {name: int5, a: bf16, w: int5, group_size: 32, zero_points: float}
      # Q6_K (6.56) -> 7
      - {name: int6, a: bf16, w: int6, group_size: 16}
      # Q8_0 (8.5), and 8-bit GPTQ and compressed-tensors, with or without zero points -> 9
      - {name: int8, a: bf16, w: int8, group_size: 32, zero_points: true}
      # MXFP4, from safetensors or from GGUF (4.25) -> 4.25
      - &mxfp4 {name: mxfp4, a: bf16, w: mxfp4}
      # NVFP4 (4.5) -> 4.5
      - {name: nvfp4, a: bf16, w: nvfp4}
    epilogues: *linear
    tile_budget: {sm_90: 12, ptx: 2, default: 3}
    shapes: &linear_shapes
      - {n: 6144, k: 4096}
      - {n: 4096, k: 4096}
      - {n: 4096, k: 14336}
      - {n: 2048, k: 4096}

  # A router's logits in fp32, as DeepSeek and the models derived from it need them.
  - dtypes: [{name: bf16_to_fp32, a: bf16, w: bf16, d: fp32}]
    epilogues: *linear
    tile_budget: {sm_90: 5, ptx: 2, default: 3}
    shapes: [{n: 256, k: 7168}]

  # The gate and up matrices of an MLP.
  - dtypes: *common_dtypes
    epilogues: &swiglu
      swiglu: [swiglu]
    tile_budget: {sm_90: 10, ptx: 2, default: 4}
    shapes: &swiglu_shapes
      - {n: 14336, k: 4096}
  - dtypes: *other_dtypes
    epilogues: *swiglu
    tile_budget: {sm_90: 7, ptx: 2, default: 3}
    shapes: *swiglu_shapes

  # The experts' gate and up matrices.
  - dtypes: *common_dtypes
    batching: grouped
    epilogues: &experts_swiglu
      experts_swiglu: [gather, swiglu]
    tile_budget: {sm_90: 7, ptx: 2, default: 3}
    shapes: &experts_in_shapes
      - {n: 768, k: 2048, batch: 128, m: &expert_rows [8, 128, 512, 2048, 8192, 32768]}
  - dtypes: *other_dtypes
    batching: grouped
    epilogues: *experts_swiglu
    tile_budget: {sm_90: 5, default: 2}
    shapes: *experts_in_shapes
  - dtypes: [*mxfp4]
    batching: grouped
    epilogues: &experts_gpt_oss
      experts_gpt_oss:
        - gather
        - bias
        - {gate: "min(gate, 7.0) * sigmoid(1.702 * min(gate, 7.0)) * (clamp(up, -7.0, 7.0) + 1)"}
    tile_budget: {sm_90: 7, ptx: 2, default: 3}
    shapes: &gpt_oss_shapes [{n: 2880, k: 2880, batch: 32, m: [4, 64, 256, 1024, 4096, 16384]}]

  # The experts' first matrix in a model that has another gate or activation, such as Gemma 4.
  - dtypes: *common_dtypes
    batching: grouped
    epilogues: &experts_linear
      experts_linear: [gather, {step: bias, optional: true}, {step: residual, optional: true}]
    tile_budget: {sm_90: 5, ptx: 2, default: 3}
    shapes: *experts_in_shapes
  - dtypes: *other_dtypes
    batching: grouped
    epilogues: *experts_linear
    tile_budget: {sm_90: 3, default: 2}
    shapes: *experts_in_shapes

  # The experts' down matrices. Their A is already sorted by expert, and gathering would slow them.
  - dtypes: *common_dtypes
    batching: grouped
    epilogues: &experts_down
      experts_down: [{step: bias, optional: true}]
    tile_budget: {sm_90: 12, ptx: 2, default: 3}
    shapes: &experts_down_shapes
      - {n: 2048, k: 768, batch: 128, m: *expert_rows}
  - dtypes: *other_dtypes
    batching: grouped
    epilogues: *experts_down
    tile_budget: {sm_90: 6, default: 2}
    shapes: *experts_down_shapes

  # The same ops for 4-bit weights with e4m3 activations. A has a scale for each row, or a single one
  # with a row_stride of 0. The code for sm_80, and the PTX, cannot use FP8 tensor cores. Their
  # kernels are large and gain nothing from e4m3, so they get one tile.
  - dtypes: &packed_fp8_dtypes
      - {name: int4_fp8, a: e4m3, w: int4, group_size: 128, d: bf16, scaling: {a: row}}
      - &mxfp4_fp8 {name: mxfp4_fp8, a: e4m3, w: mxfp4, d: bf16, scaling: {a: row}}
    epilogues: *linear
    tile_budget: {sm_90: 12, sm_80: 1, ptx: 1, default: 3}
    shapes: *linear_shapes
  - dtypes: *packed_fp8_dtypes
    epilogues: *swiglu
    tile_budget: {sm_90: 7, sm_80: 1, ptx: 1, default: 2}
    shapes: *swiglu_shapes
  - dtypes: *packed_fp8_dtypes
    batching: grouped
    epilogues: *experts_swiglu
    tile_budget: {sm_90: 5, sm_80: 1, ptx: 1, default: 2}
    shapes: *experts_in_shapes
  - dtypes: [*mxfp4_fp8]
    batching: grouped
    epilogues: *experts_gpt_oss
    tile_budget: {sm_90: 7, sm_80: 1, ptx: 1, default: 3}
    shapes: *gpt_oss_shapes
  - dtypes: *packed_fp8_dtypes
    batching: grouped
    epilogues: *experts_linear
    tile_budget: {sm_90: 3, sm_80: 1, ptx: 1, default: 2}
    shapes: *experts_in_shapes
  - dtypes: *packed_fp8_dtypes
    batching: grouped
    epilogues: *experts_down
    tile_budget: {sm_90: 6, sm_80: 1, ptx: 1, default: 2}
    shapes: *experts_down_shapes

  # DeepSeek-V4 clamps its SwiGLU. Its shared expert is in block FP8. Its routed experts are in MXFP4,
  # or in block FP8 in the base model.
  - dtypes: [*fp8_block]
    epilogues:
      deepseek_v4: [&clamped_swiglu {gate: "silu(min(gate, 10.0)) * clamp(up, -10.0, 10.0)"}]
    tile_budget: {sm_90: 5, default: 2}
    shapes: [{n: 2048, k: 4096}]
  - dtypes: [*fp8_block, *mxfp4, *mxfp4_fp8]
    batching: grouped
    epilogues:
      experts_deepseek_v4: [gather, *clamped_swiglu]
    tile_budget: {sm_90: 5, default: 2}
    shapes: [{n: 2048, k: 4096, batch: 256, m: [6, 96, 384, 1536, 6144, 24576]}]

# Each dtype with e4m3 activations also brings its own quantizer, any_quantize_DTYPE, and each packed
# one its packer.
helpers:
  # For bf16 activations. docs/run-time-helpers.md describes those that take a model's constants.
  norm: {helper: rms_norm}
  norm_plus_one: {helper: rms_norm, plus_one: true}  # Gemma's and Qwen3-Next's
  layer_norm: {helper: layer_norm}
  activation: {helper: activation}  # GeGLU, GELU and ReLU, after `linear` or `experts_linear`
  rope: {helper: rope}
  rope_fp8_cache: {helper: rope, cache_dtype: e4m3}
  route: {helper: dynamic_route}
  route_fp32: {helper: dynamic_route, dtype: fp32}  # for the logits from any_linear_bf16_to_fp32
  sort_experts: {helper: sort_experts}
  combine: {helper: dynamic_combine}
  quantize_static: {helper: quantize, scaling: tensor}  # for checkpoints with an input_scale

  # For fp16 activations.
  norm_fp16: {helper: rms_norm, dtype: fp16}
  layer_norm_fp16: {helper: layer_norm, dtype: fp16}
  activation_fp16: {helper: activation, dtype: fp16}
  rope_fp16: {helper: rope, dtype: fp16}
  route_fp16: {helper: dynamic_route, dtype: fp16}
  combine_fp16: {helper: dynamic_combine, dtype: fp16}

  # For preparing weights.
  fp32_to_bf16: {helper: convert, from: fp32, to: bf16}
  fp32_to_fp16: {helper: convert, from: fp32, to: fp16}
  fp16_to_bf16: {helper: convert, from: fp16, to: bf16}  # for the unquantized rest of a GPTQ or AWQ model
  copy_bf16: {helper: convert, from: bf16, to: bf16}  # also reorders A for act-order
  copy_fp16: {helper: convert, from: fp16, to: fp16}
