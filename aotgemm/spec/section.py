"""A mapping of the spec, which refuses keys that it does not know."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from aotgemm.errors import unknown


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        if not isinstance(data, dict):
            raise ValueError(f"expected a mapping with the keys {', '.join(keys)}")
        for key in data:
            if key not in keys:
                raise BadKeyError(key, unknown("key", key, keys))
        return data


class BadKeyError(ValueError):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key
