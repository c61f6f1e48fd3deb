"""Keys for the ads, campaigns and advertisers that own a catalogue's rows, and sets of keys for kernels."""

import numpy as np

from clickwise.events.text import hash_ids
from clickwise.kernels.jit import inlined, kernel
from clickwise.kernels.record import u8
from clickwise.kernels.scalar import mix, u64
from clickwise.retrieval.terms import BLOCK
from clickwise.state.table import Key, find

AD, CAMPAIGN, ADVERTISER = range(3)  # Their places among the OWNERS.


@inlined
def owner_key(column: int, hashed_id: u8) -> u8:
    """A hash that tells ad 7 from campaign 7."""
    return mix(hashed_id, column) | u64(1)


@kernel
def _to_owner_keys(column: int, ids: np.ndarray) -> None:
    for at in range(len(ids)):
        ids[at] = owner_key(column, ids[at])


def owner_keys(column: int, ids: list[str]) -> np.ndarray:
    blocks = [hash_ids(ids[start : start + BLOCK]) for start in range(0, len(ids), BLOCK)]
    _to_owner_keys(column, keys := np.concatenate([np.empty(0, u64), *blocks]))
    return keys


@inlined
def holds(table: np.ndarray, key: u8) -> bool:
    return table[find(table, key)].key != u64(0)


@kernel
def _fill(table: np.ndarray, keys: np.ndarray) -> None:
    for key in keys:
        table[find(table, key)].key = key


def table_of(keys: np.ndarray) -> np.ndarray:
    _fill(table := np.zeros(3 * len(keys) + 1, Key.dtype), keys)
    return table
