"""What features with tables share: keys made of one or two fields, looked up a block of steps at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from clickwise.events.layout import RowLayout
from clickwise.events.records import LEARN, SCORE
from clickwise.features.feature import Survey
from clickwise.kernels.hashing import hash_ids
from clickwise.kernels.jit import inlined
from clickwise.kernels.record import Record, f4, u4, u8
from clickwise.kernels.scalar import u64
from clickwise.kernels.simd import prefetch
from clickwise.state.stores import Scope
from clickwise.state.table import home, owned_key

# So many steps' entries are fetched from memory together.
BLOCK = 16
# These are never small categories, however few their values.
COUNTED = ("user", "ad", "campaign", "advertiser", "topic")
CROSSES = (("query", "ad"), ("query", "keyword"))


class Key(msgspec.Struct, frozen=True, array_like=True):
    name: str
    fields: tuple[str, ...]  # The first owns it.
    half_life: float  # In seconds.

    @property
    def scope(self) -> Scope:
        return Scope.USER if self.fields[0] == "user" else Scope.ENTITY


class KeySpec(Record):
    salt: u8
    owner: u4
    other: u4
    per_second: f4  # Half-lives.


class Lookup(NamedTuple):
    specs: np.ndarray  # KeySpec
    keys: np.ndarray  # uint64 [step of a block, kind of key]: 0 where an id is missing


def lookup_of(keys: Sequence[Key], layout: RowLayout) -> Lookup:
    place = layout.fields.index
    specs = [(hash_ids([key.name])[0], place(key.fields[0]), place(key.fields[-1]), 1 / key.half_life) for key in keys]
    return Lookup(np.array(specs, KeySpec), np.empty((BLOCK, len(keys)), u64))


def crosses(survey: Survey) -> list[tuple[str, ...]]:
    """The usual pairs of fields and those that the settings name. The user comes first in a pair, and so owns it."""
    usual = [cross for cross in CROSSES if set(cross) <= set(survey.layout.fields)]
    return list(dict.fromkeys(tuple(sorted(cross, key="user".__ne__)) for cross in (*usual, *survey.config.crosses)))


@inlined
def fetch_keys(lookup: Lookup, entries: np.ndarray, ids: np.ndarray, row: int, at: int) -> None:
    """Work out a row's keys, for step `at` of the block, and start loading their entries."""
    for kind in range(len(lookup.specs)):
        spec = lookup.specs[kind]
        owner, other = ids[u64(row), spec.owner], ids[u64(row), spec.other]
        key = owned_key(spec.salt, owner, other) if owner != u64(0) and other != u64(0) else u64(0)
        lookup.keys[u64(at), u64(kind)] = key
        prefetch(entries, home(entries, key))


@inlined
def fetch_block(lookup: Lookup, entries: np.ndarray, ids: np.ndarray, block: np.ndarray) -> None:
    """Fetch the keys of a block's SCORE and LEARN steps."""
    for index in range(len(block)):
        if block[index].kind in (SCORE, LEARN):
            fetch_keys(lookup, entries, ids, block[index].row, index)
