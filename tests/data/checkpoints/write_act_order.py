"""Writes act_order.npz with each format's own library. The tests only read that file.

It was run with gptqmodel 7.7.0, torch 2.13 and compressed-tensors 0.13.0, which still writes
`actorder: group`. A sample has the checkpoint's tensors, and the `weights` that its library reads
from them. The scales are rounded to bf16 first, so that packing keeps them whole.
"""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from compressed_tensors.compressors import PackedQuantizationCompressor
from compressed_tensors.quantization import QuantizationArgs
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.quantization import QuantizeConfig
from gptqmodel.quantization.gptq import GPTQ
from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

N, K, GROUP_SIZE = 32, 256, 64


def quantized(bits, symmetric):
    """Runs GPTQ with desc_act, on inputs whose columns differ in size."""
    linear = torch.nn.Linear(K, N, bias=False)
    config = QuantizeConfig(
        bits=bits, group_size=GROUP_SIZE, sym=symmetric, desc_act=True, act_group_aware=False
    )
    gptq = GPTQ(linear, config)
    gptq.quantizer.configure(perchannel=True)
    inputs = torch.randn(1, 2048, K) * (torch.rand(K) + 0.1)
    gptq.add_batch(inputs, linear(inputs).detach())
    weights, scales, zeros, g_idx, *_ = gptq.quantize()
    assert (g_idx != torch.arange(K) // GROUP_SIZE).any()
    levels = torch.round(weights.float() / scales[:, g_idx])
    scales = scales.bfloat16().float()
    return levels * scales[:, g_idx], scales, zeros, g_idx.int()


def gptqmodel_sample(bits):
    weights, scales, zeros, g_idx = quantized(bits, symmetric=False)
    linear = torch.nn.Linear(K, N, bias=False)
    linear.weight.data = weights.clone()
    layer = TorchLinear(bits, GROUP_SIZE, False, True, in_features=K, out_features=N, bias=False)
    layer.pack_original(linear, scales, zeros, g_idx)
    layer.post_init()
    # It computes in the scales' type, and in fp32 it rounds nothing.
    stored_scales = layer.scales
    layer.scales = stored_scales.float()
    read = layer.dequantize_weight().T
    torch.testing.assert_close(read, weights, rtol=0, atol=0)
    convert_gptq_v2_to_v1_format_module(layer, SimpleNamespace(bits=bits, pack_dtype=torch.int32))
    return {
        "weights": read,
        "codes": layer.qweight,
        "scales": stored_scales,
        "zeros": layer.qzeros,
        "g_idx": layer.g_idx,
    }


def compressed_tensors_sample():
    weights, scales, _, g_idx = quantized(4, symmetric=True)
    args = QuantizationArgs(num_bits=4, strategy="group", group_size=GROUP_SIZE, actorder="group")
    compressor = PackedQuantizationCompressor()
    saved = compressor.compress_weight(weights, scales, args, g_idx=g_idx)
    saved |= {"weight_scale": scales, "weight_g_idx": g_idx}
    read = compressor.decompress_weight(saved, args)
    torch.testing.assert_close(read, weights, rtol=0, atol=0)
    return {"weights": read, "codes": saved["weight_packed"], "scales": scales, "g_idx": g_idx}


if __name__ == "__main__":
    torch.manual_seed(0)
    samples = {
        "desc_act": gptqmodel_sample(4),
        "desc_act_8": gptqmodel_sample(8),
        "actorder_group": compressed_tensors_sample(),
    }
    arrays = {
        f"{name}/{key}": np.ascontiguousarray(value)
        for name, sample in samples.items()
        for key, value in sample.items()
    }
    np.savez_compressed(Path(__file__).with_name("act_order.npz"), **arrays)
