# The default tiles of the microscaled types on each Blackwell, and of an MoE's first op on two.
name: defaults
archs: [sm_100, sm_103, sm_120, sm_121]
dtypes:
  - {name: nvfp4, a: nvfp4, w: nvfp4}
  - {name: mxfp4, a: mxfp4, w: mxfp4}
  - {name: mxfp8, a: mxfp8, w: mxfp4}
epilogues:
  linear: []
groups:
  - archs: [sm_100, sm_120]
    batching: grouped
    dtypes: [{name: nvfp4, a: nvfp4, w: nvfp4}]
    epilogues:
      experts: [gather, swiglu, {step: quantize, dtype: nvfp4}]
  - archs: [sm_100]
    batching: grouped
    dtypes: [{name: mxfp8, a: mxfp8, w: mxfp4}]
    epilogues:
      experts: [gather, bias, swiglu, {step: quantize, dtype: mxfp8}]
