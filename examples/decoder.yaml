# The library that the four short examples link: the second half of a Llama-style decoder layer.
name: decoder
archs: [sm_80, sm_90]
dtypes: [bf16]
epilogues:
  # h = residual + product. Stores h, its rows' sums of squares, and h times the norm's weight.
  attn_out: [residual, store, row_sumsq, col_scale]
  # Finishes that RMSNorm, and applies the gate.
  gate_up: [rms_scale, swiglu]
  down: [residual]
# A few tiles keep this build short. Leave `tiles` out, and list `shapes`, for full speed.
tiles:
  - {backend: cute, m: 64, n: 64}
  - {m: 32, n: 64, k: 64}
