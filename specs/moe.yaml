# The experts of Mixtral-8x7B and Qwen3-30B-A3B. One launch takes all of a layer's experts: `m`
# counts the rows of all of them, and `batch` the experts.
name: moe
archs: [sm_90]
batching: grouped
dtypes:
  - bf16
  - {name: row, a: e4m3, w: e4m3, d: bf16, scaling: row}
  - {name: block, a: e4m3, w: e4m3, d: bf16, scaling: block}
epilogues:
  linear: []
  swiglu: [swiglu]
shapes:
  # gate and up, as one matrix or fused; down
  - {n: 28672, k: 4096, batch: 8, m: &rows [128, 512, 2048, 8192, 32768], epilogues: [linear]}
  - {n: 14336, k: 4096, batch: 8, m: *rows, epilogues: [swiglu]}
  - {n: 4096, k: 14336, batch: 8, m: *rows, epilogues: [linear]}
  - {n: 1536, k: 2048, batch: 128, m: *rows, epilogues: [linear]}
  - {n: 768, k: 2048, batch: 128, m: *rows, epilogues: [swiglu]}
  - {n: 2048, k: 768, batch: 128, m: *rows, epilogues: [linear]}
