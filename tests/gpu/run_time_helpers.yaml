# The helpers that take a model's constants at run time. A spec needs an op, so it has a small one.
name: run_time_helpers
archs: [sm_90]
dtypes: [bf16]
epilogues: {linear: []}
tiles: [{m: 16, n: 32, k: 64}]
fallback: false
helpers:
  route: {helper: dynamic_route}
  route_fp32: {helper: dynamic_route, dtype: fp32}
  sort: {helper: sort_experts}
  combine: {helper: dynamic_combine}
  rope: {helper: rope}
  rope_fp8: {helper: rope, table_dtype: fp32, cache_dtype: e4m3, index: int32}
  layer_norm: {helper: layer_norm}
  activation: {helper: activation}
