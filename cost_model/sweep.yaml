# The whole configuration space for each kind of op, to fit the cost model to.
name: sweep
archs: [sm_90]
tiles: all
backends: [cute]
fallback: false
dtypes:
  - bf16
  - int8
  - tf32
  - {name: row, a: e4m3, w: e4m3, d: bf16, scaling: row}
  - &block {name: block, a: e4m3, w: e4m3, d: bf16, scaling: block}
  - &int4 {name: int4, a: bf16, w: int4}
epilogues: {linear: []}
groups:
  - dtypes: [bf16]
    epilogues: {residual: [residual], swiglu: [swiglu]}
  - dtypes: [bf16, *block]
    batching: grouped
    epilogues: {experts: []}
  - dtypes: [&int4_fp8 {name: int4_fp8, a: e4m3, w: int4, d: bf16, scaling: {a: row}}]
  - dtypes: [*int4, *int4_fp8]
    batching: grouped
    epilogues: {experts: []}
  - dtypes: [bf16, *int4]
    epilogues:
      qkv: [rms_parts, {step: rope, head_dim: 128, dtype: fp32}, kv_cache]
      out: [residual, store, part_sumsq, col_scale]
      gate_up: [rms_parts, swiglu]
  - dtypes: [*block]
    epilogues: {to_fp8: [swiglu, quantize]}
  - dtypes: [bf16]
    batching: grouped
    epilogues: {gather: [gather, swiglu]}
  - backends: [triton]
    dtypes: [bf16, fp32]
    epilogues: {triton: []}
  - backends: [triton]
    archs: [sm_80]
    ptx: true
    dtypes: [bf16, {name: int4, a: bf16, w: int4}]
    epilogues: {ptx: []}
