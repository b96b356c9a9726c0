# The smallest dtype for each GGUF type, beside int4 in groups of 128. gguf_types.py races them.
name: gguf
archs: [sm_90]
backends: [cute]
dtypes:
  - {name: int4, a: bf16, w: int4}
  - {name: q3_k, a: bf16, w: int3}
  - {name: q4_0, a: bf16, w: int4, group_size: 32}
  - {name: q4_k, a: bf16, w: int4, group_size: 32, zero_points: float}  # and Q4_1
  - {name: iq4, a: bf16, w: iq4}  # IQ4_NL and IQ4_XS
  - {name: mxfp4, a: bf16, w: mxfp4}
  - {name: q5_0, a: bf16, w: int5}
  - {name: q5_k, a: bf16, w: int5, zero_points: float}  # and Q5_1
  - {name: q6_k, a: bf16, w: int6}
  - {name: q8_0, a: bf16, w: int8, group_size: 32}
epilogues: {linear: []}
shapes:  # Llama-3-8B's
  - {n: 6144, k: 4096, m: &rows [1, 4, 16, 512, 1024, 4096]}
  - {n: 4096, k: 4096, m: *rows}
  - {n: 28672, k: 4096, m: *rows}
  - {n: 4096, k: 14336, m: *rows}
