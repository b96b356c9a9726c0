#!/bin/sh
# libllm's linear op on models that it was neither tuned nor built for.
# Usage: benchmarks/other_models.sh build/llm [more flags for `aotgemm bench`]
qwen2_5_7b="--nk 4608 3584 --nk 3584 3584 --nk 37888 3584 --nk 3584 18944"
llama_3_70b_tp8="--nk 1280 8192 --nk 8192 1024 --nk 7168 8192 --nk 8192 3584"
gpt2="--nk 2304 768 --nk 768 768 --nk 3072 768 --nk 768 3072"
phi_3_mini="--nk 9216 3072 --nk 3072 3072 --nk 16384 3072 --nk 3072 8192"
exec python3 -m aotgemm bench "$@" --op llm_linear_bf16 --best-algo \
    -m 1 -m 3 -m 24 -m 100 -m 200 -m 700 -m 3000 $qwen2_5_7b $llama_3_70b_tp8 $gpt2 $phi_3_mini
