"""Writes samples.npz: bf16 activations, and what three public libraries quantize them to.

    pip install torch nvidia-modelopt==0.49.0 compressed-tensors==0.21.0 torchao==0.18.0
    python tests/data/microscaling/write_samples.py

`x` has the activations as fp32. For each type, TYPE_codes and TYPE_scales have the bytes. NVFP4 has
them once for each of `global_scales`.
"""

from pathlib import Path

import numpy as np
import torch
from compressed_tensors.compressors.nvfp4.helpers import pack_fp4_to_uint8
from compressed_tensors.quantization import preset_name_to_scheme, quantize
from compressed_tensors.quantization.utils import calculate_qparams
from modelopt.torch.quantization.qtensor import NVFP4QTensor
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx

K = 256
GLOBAL_SCALES = (1.0, 0.00173, 3.1e-30, 2.7e30)


def activations():
    """Returns rows of ordinary, tiny, huge and zero blocks, and rows with many ties."""
    random = np.random.default_rng(0)
    ordinary = [random.standard_normal(K) * size for size in (1, 1, 0.02, 0.3, 17, 900)]
    tiny = [random.standard_normal(K) * size for size in (1e-6, 1e-30, 3e-36, 1e-37, 2e-38, 1e-39)]
    huge = [random.standard_normal(K) * size for size in (1e6, 1e30, 1e37, 5e37)]
    zeros = [np.zeros(K), np.where(np.arange(K) // 16 % 3 == 0, ordinary[0], 0)]
    ties = [random.integers(-most, most + 1, K) / 8 for most in (48, 56, 64, 31)]
    # In these, the blocks' largest values go through every mantissa that bf16 has.
    largest = (1 + np.arange(128) / 128).reshape(-1, K // 32, 1)
    mantissas = random.uniform(-1, 1, (len(largest), K // 32, 32))
    mantissas[:, :, :1] = largest
    rows = [*ordinary, *tiny, *huge, *zeros, *ties, *mantissas.reshape(-1, K)]
    return torch.tensor(np.array(rows)).to(torch.bfloat16)


def as_bytes(tensor):
    return tensor.view(torch.uint8).numpy()


def nvfp4(x, global_scale):
    codes, scales, _ = NVFP4QTensor.quantize(
        x.clone(), 16, weights_scaling_factor_2=torch.tensor(global_scale)
    )
    return as_bytes(codes._quantized_data), as_bytes(scales)


def mxfp4(x):
    x = x.float()
    settings = preset_name_to_scheme("MXFP4", []).weights
    blocks = x.reshape(len(x), -1, 32)
    scales, zero_points = calculate_qparams(blocks.amin(2), blocks.amax(2), settings)
    codes = pack_fp4_to_uint8(quantize(x, scales, zero_points, settings))
    return as_bytes(codes), as_bytes(scales.to(torch.float8_e8m0fnu))


def mxfp8(x):
    scales, codes = to_mx(x, torch.float8_e4m3fn, 32, ScaleCalculationMode.RCEIL)
    return as_bytes(codes), as_bytes(scales)


def main():
    x = activations()
    arrays = {"x": x.float().numpy(), "global_scales": np.array(GLOBAL_SCALES, np.float32)}
    codes, scales = zip(*(nvfp4(x, global_scale) for global_scale in GLOBAL_SCALES), strict=True)
    arrays["nvfp4_codes"], arrays["nvfp4_scales"] = np.array(codes), np.array(scales)
    arrays["mxfp4_codes"], arrays["mxfp4_scales"] = mxfp4(x)
    arrays["mxfp8_codes"], arrays["mxfp8_scales"] = mxfp8(x)
    np.savez_compressed(Path(__file__).with_name("samples.npz"), **arrays)


if __name__ == "__main__":
    main()
