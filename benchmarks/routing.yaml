# The helpers that routing.py races. A spec needs an op, so it has a small one.
name: routing
archs: [sm_90]
dtypes: [bf16]
epilogues: {linear: []}
tiles: [{m: 16, n: 32, k: 64}]
fallback: false
helpers:
  dynamic: {helper: dynamic_route, dtype: fp32}
  mixtral: {helper: route, dtype: fp32, experts: 8, top_k: 2}
  gpt_oss: {helper: route, dtype: fp32, experts: 32, top_k: 4}
  qwen3: {helper: route, dtype: fp32, experts: 128, top_k: 8}
  qwen3_next: {helper: route, dtype: fp32, experts: 512, top_k: 10}
  kimi_k2: {helper: route, dtype: fp32, experts: 384, top_k: 8, score: sigmoid}
  deepseek_v3:
    {helper: route, dtype: fp32, experts: 256, top_k: 8, score: sigmoid, n_group: 8, topk_group: 4}
