"""Reads stored JSON into its typed model."""

from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from aotgemm.errors import InputError

T = TypeVar("T")


def validated(model: TypeAdapter[T], text: str | bytes, where: str) -> T:
    try:
        return model.validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        parts = (
            where,
            ".".join(map(str, first["loc"])),
            first["msg"].removeprefix("Value error, "),
        )
        raise InputError(": ".join(filter(None, parts))) from None
