"""The manual's tables of fields agree with the C structs: in names, in types and in order."""

import re

import pytest
from support import ROOT, write_spec

from aotgemm.ir.layer_steps import LAYER_STEPS
from aotgemm.ir.program import FIRST_FIELD
from aotgemm.ir.steps import STEPS
from aotgemm.link.filters import c_type
from aotgemm.spec.resolve import read_spec

STEPS_ON_HEADS = ("head_norm", "rope", "kv_cache")
GROUPED_STEPS = ("gather", "scatter")


def table_rows(heading):
    """The rows of every table in docs/ whose first line has `heading`, each as a list of cells."""
    rows = []
    for page in sorted((ROOT / "docs").glob("*.md")):
        for table in re.findall(r"(?:^\|.*\n)+", page.read_text(), re.M):
            first_line, _separator, *lines = table.splitlines()
            if re.search(heading, first_line):
                rows += [line.strip("| ").split(" | ") for line in lines]
    return rows


def code_spans(cell):
    return re.findall(r"`([^`]+)`", cell)


def fields_of_declaration(declaration):
    """The names and types in a C declaration such as `const void *codes, *scales`."""
    if function_pointer := re.search(r"\(\*(\w+)\)\(", declaration):
        return [(function_pointer[1], "function")]
    base_type, declarators = re.fullmatch(r"((?:const )?\w+) (.*)", declaration.strip()).groups()
    fields = []
    for declarator in declarators.split(", "):
        stars, name, length = re.fullmatch(r"(.*\*)?(\w+)(\[\d+\])?", declarator).groups("")
        fields.append((name, f"{base_type} {stars}".strip() + length))
    return fields


def public_structs():
    """Maps the name of each struct in templates/types*.h to its fields' names and types."""
    structs = {}
    for header in sorted(ROOT.glob("templates/types*.h")):
        text = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.S)
        for tag, body, alias in re.findall(r"struct (\w*) ?\{(.*?);\s*\} ?(\w*);", text, re.S):
            name = alias or tag
            structs[name] = []
            for declaration in body.split(";"):
                structs[name] += fields_of_declaration(declaration)
    return structs


def params_fields(folder, **keys):
    """The operands that make up the params struct of a spec's only op."""
    (op,) = read_spec(write_spec(folder, tiles=None, **keys)).ops
    return op.program.operands[FIRST_FIELD:]


def documented_step_fields():
    """Maps each step to the C declarations that its table gives for its fields."""
    declarations = {}
    for steps, _meaning, fields in table_rows(r"^\| step .* its fields, in order"):
        for step in code_spans(steps):
            declarations[step] = [span for span in code_spans(fields) if not span.startswith("[")]
    return declarations


def test_every_public_struct_is_found():
    text = "".join(header.read_text() for header in ROOT.glob("templates/types*.h"))
    assert len(public_structs()) == text.count("typedef struct") >= 6


@pytest.mark.parametrize("struct", public_structs())
def test_each_field_of_a_public_struct_is_documented(struct):
    fields = public_structs()[struct]
    rows = table_rows(rf"^\| field of [^|]*`{struct}`")

    assert [name for name, _types, _meaning in rows] == [f"`{name}`" for name, _type in fields]
    for (name, field_type), (_name, documented_types, meaning) in zip(fields, rows, strict=True):
        assert field_type in (code_spans(documented_types) or [documented_types]), name
        assert meaning, name


def test_each_step_has_its_fields_documented():
    # The field of `quantize` depends on its scaling, so that step has a table of another form.
    assert {*documented_step_fields(), "quantize"} == {*STEPS, *LAYER_STEPS}


@pytest.mark.parametrize("step", documented_step_fields())
def test_a_step_adds_the_documented_fields(step, tmp_path):
    entry, batching, earlier_fields = step, "none", []
    if step in STEPS_ON_HEADS:
        entry = f"{{step: {step}, head_dim: 64}}"
        earlier_fields = ["int64_t q_heads", "int64_t kv_heads"]
    elif step in GROUPED_STEPS:
        batching = "grouped"
        earlier_fields = ["const int32_t *offsets"]

    fields = params_fields(tmp_path, epilogues=f"{{e: [{entry}]}}", batching=batching)

    declarations = [f"{c_type(field)} {field.name}".replace("* ", "*") for field in fields]
    assert declarations == earlier_fields + documented_step_fields()[step]


def test_the_examples_of_a_params_struct_have_the_right_order(tmp_path):
    rows = table_rows("the struct's fields, in order")
    assert rows
    for batching, scaling, steps, names in rows:
        fields = params_fields(
            tmp_path,
            dtypes=f"[{{name: fp8, a: e4m3, w: e4m3, d: bf16, scaling: {scaling.strip('`')}}}]",
            epilogues=f"{{e: {steps.strip('`')}}}",
            batching=batching.strip("`"),
        )
        assert [field.name for field in fields] == code_spans(names)
