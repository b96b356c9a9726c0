# The 4-bit ops of fp8_activations.py, four_bit_experts.py and random_int4.py, with no tuning file.
# The dense shapes name no M, so the build chooses tiles for the default values of M, as it would
# for a user. Naming only the values that the scripts time would favour us.
name: four_bit
archs: [sm_90]
fallback: false  # Every timed matrix is aligned.
dtypes:
  - &int4 {name: int4, a: bf16, w: int4, group_size: 128}
  - &int4_fp8 {name: int4_fp8, a: e4m3, w: int4, group_size: 128, d: bf16, scaling: {a: row}}
  - &mxfp4_fp8 {name: mxfp4_fp8, a: e4m3, w: mxfp4, d: bf16, scaling: {a: row}}
epilogues: {linear: []}
shapes:  # Llama-3-8B's
  - {n: 6144, k: 4096}
  - {n: 4096, k: 4096}
  - {n: 28672, k: 4096}
  - {n: 4096, k: 14336}
groups:
  - dtypes: [*int4, {name: mxfp4, a: bf16, w: mxfp4}, *int4_fp8, *mxfp4_fp8]
    batching: grouped
    epilogues: {experts: []}
    shapes:  # Qwen3-30B-A3B's experts, and 32 of DeepSeek-V3's
      - {n: 1536, k: 2048, batch: 128, m: &rows [8, 128, 512, 2048, 8192, 32768]}
      - {n: 2048, k: 768, batch: 128, m: *rows}
      - {n: 4096, k: 7168, batch: 32, m: *rows}
      - {n: 7168, k: 2048, batch: 32, m: *rows}
