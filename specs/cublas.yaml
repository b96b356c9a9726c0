# A stand-in for cuBLAS, for what llama.cpp, candle, CTranslate2 and PyTorch call.
# A call goes to the op with the shortest epilogue that serves it.
name: aotblas
archs: [sm_90]  # name your GPU's
cublas: [12, 13]
helpers: {solve: triangular_solve}

# A linear layer, as most calls are.
dtypes:
  - fp16
  - bf16
  - &bf16_to_fp32 {name: bf16_fp32, a: bf16, w: bf16, d: fp32}
  - tf32
  - int8
epilogues: {linear: []}
shapes:
  - {n: 1024, k: 4096}
  - {n: 4096, k: 4096}
  - {n: 14336, k: 4096}
  - {n: 4096, k: 14336}

groups:
  - dtypes: [fp16, bf16]
    epilogues: {bias: [bias]}
    shapes: [{n: 768, k: 768}, {n: 3072, k: 768}, {n: 768, k: 3072}, {n: 4096, k: 4096}]

  # Any alpha and beta, transposes and strided batches.
  - &general
    dtypes: [fp16, bf16, tf32, fp32]
    epilogues: &gemm {gemm: [scale, add_c]}
    layouts: &all [mk_nk, mk_kn, km_nk, km_kn]
    batching: strided
    shapes: &heads [{n: 512, k: 128, batch: 32, m: [1, 32, 512]}, {n: 128, k: 512, batch: 32, m: [1, 32, 512]},
                    {n: 4096, k: 4096, batch: 1, m: [16, 512, 4096]}]
  - <<: *general
    dtypes:
      - &fp16_to_fp32 {name: fp16_fp32, a: fp16, w: fp16, d: fp32}
      - *bf16_to_fp32
      - &int8_to_fp32 {name: int8_fp32, a: int8, w: int8, d: fp32}
    tiles: [{m: 64, n: 64, direct: true}, {m: 128, n: 128, warps: 8}]
  - <<: *general
    dtypes: [int8]
    epilogues: {gemm: &exact [scale, {step: add_c, dtype: int32}]}
    tiles: &one [{m: 64, n: 64, direct: true}]

  # Arrays of pointers, as for attention with shared keys.
  - {dtypes: [fp16, *bf16_to_fp32, tf32], epilogues: {heads: []}, batching: pointers, shapes: *heads}
  - &pointers
    dtypes: &floats [fp16, bf16, *fp16_to_fp32, *bf16_to_fp32, *int8_to_fp32, tf32, fp32]
    epilogues: {pointers: [scale, add_c]}
    layouts: *all
    batching: pointers
    tiles: *one
  - {<<: *pointers, dtypes: [int8], epilogues: {pointers: *exact}}

  # Alpha and beta on the device, in each of their types.
  - &on_device
    dtypes: *floats
    epilogues: {device: &floats_on_device [device_scale, device_add_c]}
    batching: strided
    tiles: *one
  - <<: *on_device
    dtypes: [fp16]
    epilogues: {device_half: &halves_on_device [{step: device_scale, dtype: fp16}, {step: device_add_c, dtype: fp16}]}
  - <<: *on_device
    dtypes: [int8]
    epilogues: {device: &integers_on_device [{step: device_scale, dtype: int32}, {step: device_add_c, dtype: int32}]}
  - {<<: *on_device, batching: pointers, epilogues: {device_pointers: *floats_on_device}}
  - {<<: *on_device, batching: pointers, dtypes: [fp16], epilogues: {device_half_pointers: *halves_on_device}}
  - {<<: *on_device, batching: pointers, dtypes: [int8], epilogues: {device_pointers: *integers_on_device}}

  # cuBLASLt's epilogues, and its FP8.
  - dtypes: [fp16, bf16, tf32, fp32]
    epilogues:
      gemm_bias: [scale, add_c, bias]
      relu: [scale, add_c, {step: bias, optional: true}, relu]
      gelu: [scale, add_c, {step: bias, optional: true}, gelu_tanh]
    batching: strided
    shapes: [{n: 4096, k: 1024, batch: 1}]
  - dtypes:
      - {name: e4m3_fp32, a: e4m3, w: e4m3, d: fp32, scaling: tensor}
      - {name: e4m3_fp32_a, a: e4m3, w: e4m3, d: fp32, scaling: {a: tensor}}
    batching: strided
    shapes: [{n: 4096, k: 4096, batch: 1}]
  - dtypes:
      - {name: e4m3, a: e4m3, w: e4m3, d: bf16, scaling: tensor}
      - {name: e4m3_row, a: e4m3, w: e4m3, d: bf16, scaling: row}
      - {name: e4m3_block, a: e4m3, w: e4m3, d: bf16, scaling: block}
    epilogues: {gemm: [scale, add_c, {step: bias, optional: true}]}
