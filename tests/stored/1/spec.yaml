name: old
archs: [80]
ptx: true
fallback: false
dtypes: [fp16]
tiles: [{m: 16, n: 16, k: 16, warps: 1, stages: 1, direct: false}]
epilogues: {scaled: [scale]}
shapes: [{n: 64, k: 64, m: 16}]
