"""Defines what the tiles of all kernel families have in common, and how an algo's name spells one.

A name such as `cute_128x256x64_s4_c2x1_pingpong` has the back end, the tile's sizes, and a word
for each flag that is set. Each family subclasses `Tile`, and its flags are the subclass's fields.
"""

import re
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, Self, TypeVar, get_args

Backend = Literal["triton", "cute"]

MAX_SIZE = 1024  # the limit on every number in a tile
_MAX_NAME_LENGTH = 99

_NAME = re.compile(
    rf"""
    (?P<backend>{"|".join(get_args(Backend))})
    _(?P<m>[1-9]\d*)x(?P<n>[1-9]\d*)x(?P<k>[1-9]\d*)
    _s(?P<stages>[1-9]\d*)
    (?:_c(?P<cluster_m>[1-9])x(?P<cluster_n>[1-9]))?
    (?:_w(?P<warps>[1-9]\d*))?
    (?:_k(?P<split_k>[1-9]\d*))?
    (?:_z(?P<swizzle>[1-9]\d*))?
    (?P<flag_words>(?:_[a-z]+)*)
    """,
    re.ASCII | re.VERBOSE,
)


class TileError(Exception):
    """Says why a tile cannot be built for an op, or that a name spells no tile."""


@dataclass(frozen=True)
class NameParts:
    """An algo's name, taken apart as far as is possible without knowing its family."""

    backend: str
    sizes: dict[str, Any]  # by the name of the field in `Tile`
    flag_words: list[str]


def split_name(name: str) -> NameParts:
    """Raises TileError if the name does not have the form that all families' names have."""
    match = _NAME.fullmatch(name) if len(name) <= _MAX_NAME_LENGTH else None
    if not match:
        raise _not_a_name(name)
    texts = match.groupdict()
    backend = texts.pop("backend")
    flag_words = texts.pop("flag_words").split("_")[1:]
    sizes: dict[str, Any] = {key: int(text) for key, text in texts.items() if text}
    if max(sizes.values()) > MAX_SIZE:
        raise _not_a_name(name)
    sizes["cluster"] = (sizes.pop("cluster_m", 1), sizes.pop("cluster_n", 1))
    return NameParts(backend, sizes, flag_words)


def _not_a_name(name: str) -> TileError:
    return TileError(f"{name[:100]!r} is not an algo name")


@dataclass(frozen=True, order=True)
class Tile:
    """The sizes of the part of D that one CTA computes, and of the loop that computes it.

    Tiles sort by their fields, and a name lists the flags in the order of their fields. Algo ids
    and names depend on that order, so a family adds a new flag after its others.
    """

    backend: ClassVar[Backend]
    # The word in a name for each flag whose word is not simply the flag's own name.
    FLAG_WORDS: ClassVar[dict[str, str]] = {"swap_ab": "swap"}

    m: int  # rows of A, even if the tile is swapped
    n: int  # rows of the weights; in a gated op, those of the gate and up weights together
    k: int
    stages: int
    warps: int  # only those that multiply, and not a producer's
    split_k: int = 1
    cluster: tuple[int, int] = (1, 1)  # CTAs along M and along N
    swizzle: int = 0  # rows of tiles that are walked together; 0 leaves that to the family

    @classmethod
    def flag_names(cls) -> list[str]:
        """Returns the names of the fields that the family adds."""
        return [field.name for field in fields(cls)[len(fields(Tile)) :]]

    @property
    def is_fallback(self) -> bool:
        """Whether this is the slow tile that takes operands of any strides and alignment."""
        return False

    @property
    def row_counts(self) -> tuple[int, ...]:
        """If each call chooses how many rows its tiles have, it chooses from these counts."""
        return ()

    @property
    def name(self) -> str:
        parts = {
            "backend": self.backend,
            "size": f"{self.m}x{self.n}x{self.k}",
            "stages": f"s{self.stages}",
            "cluster": f"c{self.cluster[0]}x{self.cluster[1]}",
            "warps": f"w{self.warps}",
        }
        if self.split_k > 1:
            parts["split_k"] = f"k{self.split_k}"
        if self.swizzle:
            parts["swizzle"] = f"z{self.swizzle}"
        for flag in self.flag_names():
            if getattr(self, flag):
                parts[flag] = self.FLAG_WORDS.get(flag, flag)
        left_out = self._left_out_of_name()
        return "_".join(text for field, text in parts.items() if field not in left_out)

    @classmethod
    def from_name(cls, name: str) -> Self:
        """Raises TileError unless `name` is exactly how one of this family's tiles is spelled."""
        parts = split_name(name)
        flags = {
            flag: cls.FLAG_WORDS.get(flag, flag) in parts.flag_words for flag in cls.flag_names()
        }
        values = cls._with_implied(parts.sizes | flags)
        if "warps" in values:
            tile = cls(**values)
            # This refuses unknown and repeated words too, and words in the wrong order.
            if tile.name == name:
                return tile
        raise _not_a_name(name)

    def _left_out_of_name(self) -> set[str]:
        """A family returns the fields whose values this tile's name implies, and does not spell."""
        return set()

    @classmethod
    def _with_implied(cls, spelled: dict[str, Any]) -> dict[str, Any]:
        """A family adds the values that `_left_out_of_name` leaves out to those in a name."""
        return spelled


FamilyTile = TypeVar("FamilyTile", bound=Tile)


@dataclass(frozen=True)
class TileRequest:
    """A tile as a spec lists it. Its family chooses the values that are None."""

    m: int
    n: int
    k: int | None
    stages: int | None
    warps: int | None
    split_k: int
    swizzle: int | None
    cluster: tuple[int, int]
    swap_ab: bool
    direct: bool | None
    flags: frozenset[str] = (
        frozenset()
    )  # the other flags that it sets, which only some families have

    @classmethod
    def from_keys(cls, keys: dict[str, Any]) -> Self:
        """Makes a request from the keys of an entry in a spec's `tiles`, less `backend`."""
        names = {field.name for field in fields(cls)}
        flags = frozenset(key for key, value in keys.items() if key not in names and value)
        return cls(**{key: value for key, value in keys.items() if key in names}, flags=flags)

    def tile(
        self, tile_class: type[FamilyTile], k: int, stages: int, warps: int, direct: bool
    ) -> FamilyTile:
        """Returns the tile, with the given values in place of those that are None."""
        flags = dict.fromkeys(self.flags, True)
        flags["swap_ab"] = self.swap_ab
        flags["direct"] = direct if self.direct is None else self.direct
        return tile_class(
            m=self.m,
            n=self.n,
            k=self.k or k,
            stages=self.stages or stages,
            warps=self.warps or warps,
            split_k=self.split_k,
            cluster=self.cluster,
            swizzle=self.swizzle or 0,
            **flags,
        )
