"""Writes the GGUF files of the tests: models in fp32, dequantized copies, and LoRA adapters."""

import gguf
import numpy as np

LORA_RANK = 16


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_model(path, architecture, settings, tensors):
    """Writes a model without a tokenizer. `settings` has its keys without their architecture."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_tokenizer_model("none")
    for key, value in settings.items():
        add = writer.add_float32 if isinstance(value, float) else writer.add_uint32
        add(f"{architecture}.{key}", value)
    for name, values in tensors.items():
        writer.add_tensor(name, values.astype(np.float32))
    finish(writer)
    return path


def architecture_of(reader):
    return reader.fields["general.architecture"].contents()


def write_dequantized(source, target):
    """Writes a model in fp32 that has exactly the weights of a quantized one."""
    reader = gguf.GGUFReader(source)
    prefix = architecture_of(reader) + "."
    settings = {
        key.removeprefix(prefix): field.contents()
        for key, field in reader.fields.items()
        if key.startswith(prefix)
    }
    tensors = {
        tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in reader.tensors
    }
    return write_model(target, architecture_of(reader), settings, tensors)


def write_random_lora(model, target, strength):
    """Writes an adapter for every matrix in the model's layers.

    It changes each matrix by about `strength` times the RMS of that matrix.
    """
    random = np.random.default_rng(0)
    reader = gguf.GGUFReader(model)
    writer = gguf.GGUFWriter(target, architecture_of(reader))
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", LORA_RANK)
    for tensor in reader.tensors:
        if not tensor.name.startswith("blk.") or len(tensor.shape) != 2:
            continue
        weights = gguf.dequantize(tensor.data, tensor.tensor_type)
        n, k = weights.shape
        down = random.normal(scale=strength * weights.std(), size=(LORA_RANK, k))
        up = random.normal(scale=LORA_RANK**-0.5, size=(n, LORA_RANK))
        writer.add_tensor(f"{tensor.name}.lora_a", down.astype(np.float32))
        writer.add_tensor(f"{tensor.name}.lora_b", up.astype(np.float32))
    finish(writer)
    return target


def stored_bytes(model, name):
    (tensor,) = (tensor for tensor in gguf.GGUFReader(model).tensors if tensor.name == name)
    return tensor.data.tobytes()


def quantized_matrices(model):
    """The names of the quantized matrices that products read. A stack of experts counts as one."""
    tensors = gguf.GGUFReader(model).tensors
    fp32 = gguf.GGMLQuantizationType.F32
    names = [tensor.name for tensor in tensors if tensor.tensor_type != fp32]
    if "output.weight" in names:
        names.remove("token_embd.weight")
    return names
