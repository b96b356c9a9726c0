# Small tiles of each microscaled type, for tests/kernels/interpreted_microscaled.py.
name: micro
archs: [sm_90]
dtypes: [{name: nvfp4, a: nvfp4, w: nvfp4, d: fp32}]
epilogues:
  linear: []
tiles: [{m: 32, n: 64, k: 256, stages: 2, split_k: 2}]
groups:
  - batching: grouped
    epilogues:
      experts: [gather, swiglu, {step: quantize, dtype: nvfp4}]
    tiles: [{m: 16, n: 128, stages: 2, swap_ab: true}]
    fallback: false
  - batching: strided
    dtypes: [{name: mxfp4, a: mxfp4, w: mxfp4, d: fp32}]
    epilogues:
      batch: [bias, {step: quantize, dtype: mxfp8}]
    tiles: [{m: 64, n: 64, stages: 2}]
    fallback: false
  - dtypes: [{name: mxfp8, a: mxfp8, w: mxfp4, d: fp32}]
    epilogues:
      requantize: [{step: quantize, dtype: mxfp4}]
    tiles: [{m: 64, n: 64, stages: 2}]
