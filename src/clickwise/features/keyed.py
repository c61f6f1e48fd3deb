"""What counters and user history share: keys made of one or two fields, looked up a block of steps at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clickwise.events.text import hash_ids
from clickwise.kernels.jit import inlined
from clickwise.kernels.scalar import fixed, u64
from clickwise.kernels.simd import prefetch
from clickwise.state.table import home, owned_key

# So many steps' entries are fetched from memory together.
BLOCK = 16
KEY = np.dtype([("salt", "u8"), ("owner", "u4"), ("other", "u4"), ("per_second", "f4")], align=True)


def key_specs(keys: Sequence[tuple[str, tuple[str, ...], float]], fields: Sequence[str]) -> np.ndarray:
    """KEY records from each key's name, fields, and half-life in seconds."""
    salts = hash_ids([name for name, _, _ in keys])
    specs = [
        (salt, fields.index(parts[0]), fields.index(parts[-1]), 1 / half_life)
        for salt, (_, parts, half_life) in zip(salts, keys, strict=True)
    ]
    return np.array(specs, KEY)


@inlined
def fetch_keys(entries: Any, specs: Any, ids: Any, row: int, keys: Any, at: int) -> None:
    """Write a row's keys from `at` on, 0 where an id is missing, and start loading their entries."""
    for index in range(len(specs)):
        spec = specs[index]
        owner, other = ids[u64(row), spec.owner], ids[u64(row), spec.other]
        key = owned_key(spec.salt, owner, other) if owner != u64(0) and other != u64(0) else u64(0)
        keys[u64(at + index)] = key
        prefetch(entries, home(entries, key))


@inlined
def write(x: Any, row: int, column: int, value: float) -> None:
    """Store a feature, if the model has a column for it."""
    if column >= 0:
        x[u64(row), u64(column)] = fixed(value)
