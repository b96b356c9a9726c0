"""The other ways to write a value. Each turns it into the one form, and widens its JSON Schema."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import CoreSchema, core_schema

from aotgemm.errors import unknown

JsonSchema = dict[str, Any]


@dataclass(frozen=True)
class Form:
    convert: Callable[[Any], Any]
    alternatives: Callable[[JsonSchema], list[JsonSchema]]

    def __get_pydantic_core_schema__(self, kind: Any, inner: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self.convert, inner(kind))

    def __get_pydantic_json_schema__(self, own: CoreSchema, inner: GetJsonSchemaHandler) -> Any:
        return {"anyOf": self.alternatives(inner(own))}


def any_of(names: Iterable[str], aliases: Iterable[str] = ()) -> list[JsonSchema]:
    """Names for an editor to offer, and a pattern that takes them and the aliases in any case."""
    words = (
        "".join(f"[{char}{char.upper()}]" if char.isalpha() else char for char in word)
        for word in (*names, *aliases)
    )
    return [{"enum": list(names)}, {"type": "string", "pattern": f"^({'|'.join(words)})$"}]


def choice(what: str, choices: Iterable[str], aliases: Mapping[str, str] = {}) -> Form:
    def check(value: Any) -> str:
        if not isinstance(value, str):
            raise ValueError(f"expected one of: {', '.join(choices)}")
        name = aliases.get(value.lower(), value.lower())
        if name not in choices:
            raise ValueError(unknown(what, value, choices))
        return name

    return Form(check, lambda _: any_of(choices, (a for a in aliases if aliases[a] in choices)))


def short_form(spell_out: Callable[[str], Any], *alternatives: JsonSchema) -> Form:
    """Text that stands for something longer."""
    return Form(
        lambda value: spell_out(value) if isinstance(value, str) else value,
        lambda long: [*alternatives, long],
    )


# A list of one may be written without its brackets, and an empty one as nothing.
Listed = Form(
    lambda value: [] if value is None else value if isinstance(value, list) else [value],
    lambda own: [own, own["items"], *([] if own.get("minItems") else [{"type": "null"}])],
)

# Text with commas may be written as a list.
Joined = Form(
    lambda value: ", ".join(map(str, value)) if isinstance(value, list) else value,
    lambda _: [{"type": ["string", "integer", "array"]}],
)
