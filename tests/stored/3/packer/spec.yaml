# The packer beside this file was built from this spec.
name: third
archs: [90]
dtypes: [{name: w4, a: bf16, w: int4}]
epilogues: {linear: []}
fallback: false
tiles: [16x64x64]
