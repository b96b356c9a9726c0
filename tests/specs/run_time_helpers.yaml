# The helpers of docs/run-time-helpers.md, so that the tests of both compile their kernels once.
name: net
archs: [sm_90]
dtypes: [bf16]
epilogues: {linear: []}
tiles: [16x128x32]
fallback: false
helpers:
  route: {helper: dynamic_route}
  sort: {helper: sort_experts}
  combine: {helper: dynamic_combine}
  rope: {helper: rope}
  layer_norm: {helper: layer_norm}
  activation: {helper: activation}
