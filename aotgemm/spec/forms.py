"""Lets a spec write a value in several ways, such as `bf16` or `bfloat16`, or `x` for `[x]`.

A `Form` goes into a field's `Annotated` type. It converts each spelling to the canonical one before
pydantic validates the value, and it adds those spellings to the field's JSON Schema.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import CoreSchema, core_schema

from aotgemm.errors import unknown
from aotgemm.ir.names import check_name

JsonSchema = dict[str, Any]


@dataclass(frozen=True)
class Form:
    # Turns any accepted spelling into the canonical one, or raises ValueError.
    convert: Callable[[Any], Any]
    # Takes the JSON Schema of the canonical spelling, and returns those of all accepted ones.
    alternatives: Callable[[JsonSchema], list[JsonSchema]]

    def __get_pydantic_core_schema__(
        self, source_type: Any, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self.convert, handler(source_type))

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> Any:
        return {"anyOf": self.alternatives(handler(schema))}


def any_of(names: Iterable[str], aliases: Iterable[str] = ()) -> list[JsonSchema]:
    """Returns the JSON Schemas that accept these names and aliases, in upper or lower case.

    The enum is there so that an editor can offer the names. The pattern does the accepting.
    """
    patterns = [_case_insensitive_pattern(word) for word in (*names, *aliases)]
    return [{"enum": list(names)}, {"type": "string", "pattern": f"^({'|'.join(patterns)})$"}]


def _case_insensitive_pattern(word: str) -> str:
    """JSON Schema's patterns have no flag for this, so `fp8` becomes `[fF][pP]8`."""
    return "".join(f"[{char}{char.upper()}]" if char.isalpha() else char for char in word)


def choice(what: str, choices: Iterable[str], aliases: Mapping[str, str] = {}) -> Form:
    """Accepts one of `choices` or an alias of one, in any case. `what` names it in an error."""

    def check(value: Any) -> str:
        if not isinstance(value, str):
            raise ValueError(f"expected one of: {', '.join(choices)}")
        name = aliases.get(value.lower(), value.lower())
        if name not in choices:
            raise ValueError(unknown(what, value, choices))
        return name

    aliases_of_choices = [alias for alias, name in aliases.items() if name in choices]
    return Form(convert=check, alternatives=lambda _: any_of(choices, aliases_of_choices))


def short_form(expand: Callable[[str], Any], *short_schemas: JsonSchema) -> Form:
    """Accepts a string in place of a longer value, such as `bias` for `{step: bias}`."""
    return Form(
        convert=lambda value: expand(value) if isinstance(value, str) else value,
        alternatives=lambda long_schema: [*short_schemas, long_schema],
    )


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _list_alternatives(list_schema: JsonSchema) -> list[JsonSchema]:
    alternatives = [list_schema, list_schema["items"]]
    if not list_schema.get("minItems"):
        alternatives.append({"type": "null"})
    return alternatives


# A list of one item may be written without its brackets, and an empty list as nothing at all.
Listed = Form(convert=_as_list, alternatives=_list_alternatives)

# A string of comma-separated items, such as a kernel's signature, may be written as a list.
Joined = Form(
    convert=lambda value: ", ".join(map(str, value)) if isinstance(value, list) else value,
    alternatives=lambda _: [{"type": ["string", "integer", "array"]}],
)

# A name that becomes part of a C symbol.
Name = Annotated[str, AfterValidator(check_name)]
