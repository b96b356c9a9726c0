"""`init --fuse` chooses a token's experts as the model's own router does."""

import pytest
from test_init import GEMMA4, QWEN3_NEXT, comments, spec_for

from aotgemm.kernels.helpers import route


@pytest.mark.parametrize(
    ("model_type", "renormalize"), [("qwen3_next", 0), ("qwen3_5_moe_text", 1)]
)
def test_only_some_routers_can_turn_renormalizing_off(tmp_path, model_type, renormalize):
    config = QWEN3_NEXT | {"model_type": model_type, "norm_topk_prob": False}
    spec = spec_for(tmp_path, config, fuse=True)
    (use,) = (helper for helper in spec.helpers if helper.kind == "route")
    assert dict(route.define(*use.options).settings)["renormalize"] == renormalize


@pytest.mark.parametrize("has_experts", [True, False])
def test_a_comment_says_what_the_router_of_gemma_4_reads(tmp_path, has_experts):
    spec_for(tmp_path, GEMMA4 | {"enable_moe_block": has_experts}, fuse=True)
    assert ("router.scale / sqrt(hidden_size)" in " ".join(comments(tmp_path))) == has_experts
