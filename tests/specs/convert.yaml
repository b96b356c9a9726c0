# A convert helper, for the tests on the stand-in driver.
name: casts
archs: [sm_90]
dtypes: [bf16]
tiles: [16x64x32]
fallback: false
epilogues: {linear: []}
helpers:
  convert: {helper: convert, from: fp32, to: bf16}
