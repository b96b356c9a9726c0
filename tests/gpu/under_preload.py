"""Has PyTorch call cuBLAS and saves the results, to compare runs with and without the preload."""

import sys

import torch
import transformers as hf

SIZES = {
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "vocab_size": 2048,
}


def results():
    torch.manual_seed(0)
    tokens = torch.randint(0, 2048, (2, 48))
    models = {
        "llama": hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES)),
        "bert": hf.BertForMaskedLM(hf.BertConfig(**SIZES)),
    }
    for name, model in models.items():
        output = model.bfloat16().eval()(tokens, labels=tokens)
        output.loss.backward()
        yield f"{name} logits", output.logits.detach()
        yield f"{name} gradient", model.get_input_embeddings().weight.grad
    a, b = torch.randn(2, 300, 300, dtype=torch.float64)
    yield "fp64 product", a @ b
    yield "solution", torch.linalg.solve(a.float() + 40 * torch.eye(300), b.float())


if __name__ == "__main__":
    with torch.device("cuda"):
        torch.save(dict(results()), sys.argv[1])
