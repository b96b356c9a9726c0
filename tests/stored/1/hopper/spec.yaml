name: moved
archs: [sm_90]
dtypes: [{name: fp8, a: e4m3, w: e4m3, d: bf16, scaling: row}]
batching: grouped
epilogues: {linear: []}
tiles: [{backend: cute, m: 64, n: 16, stages: 2}]
fallback: false
