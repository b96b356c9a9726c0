# Packers of GGUF's types, for the tests on the stand-in driver.
name: gguf_packers
archs: [sm_90]
tiles: [16x64x64]
fallback: false
dtypes:
  - {name: int5, a: bf16, w: int5}
  - {name: int8, a: bf16, w: int8, group_size: 16, zero_points: float}
epilogues: {linear: []}
