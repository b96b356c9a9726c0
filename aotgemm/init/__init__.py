"""`aotgemm init` writes a spec from a model's config and the headers of its tensors.

`spec.py` is the entry point. For each model, `needs.py` runs these stages:

1. `source/` reads the model's files into a `Checkpoint`.
2. `model/` lists the projections that a model of this family and config has.
3. `weights/` finds the matrices among the tensors, and the format in which each is stored.
4. `matching.py` pairs the projections with those matrices. `plain_ops.py` serves the rest.
   `quantized_activations.py` then applies --quantize-activations. It asks
   `microscaled_activations.py` which matrices take Blackwell's types.
5. `sharding.py` applies --tp and --ep, and `fusion.py` chooses each projection's steps.
6. `ops.py` merges the projections of all layers into the spec's ops.

Then `one_model.py` or `several_models.py` names the dtypes, ops and helpers, and makes the outline
(`outline.py`) that the template writes as YAML.

A log of cuBLAS calls takes a separate path, through `from_log.py`.
"""
