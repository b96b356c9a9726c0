# The types that any_shape.py and deep_gemm_peer.py time. The spec lists no shapes, so the
# library is not planned for the ones that they time.
name: peers
archs: [sm_90]
dtypes:
  - int8
  - tf32
  - fp32
  - {name: row, a: e4m3, w: e4m3, d: bf16, scaling: row}
  - &block {name: block, a: e4m3, w: e4m3, d: bf16, scaling: block}
epilogues: {linear: []}
groups:
  - dtypes: [*block]
    batching: grouped
    epilogues: {experts: []}
