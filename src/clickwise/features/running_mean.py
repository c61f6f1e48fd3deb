"""A key's decayed mean: the sum of its values / (their number + some smoothing)."""

import numpy as np

from clickwise.kernels.jit import inlined
from clickwise.kernels.record import Record, f4, i4, u8
from clickwise.kernels.scalar import decay, f32
from clickwise.state.sums import Sums

HALF_LIFE = 7 * 86_400
# A key is forgotten under so many decayed values.
FORGOTTEN = 0.25
MAX_COUNT = 2.0**16
SUMS = Sums({"count": HALF_LIFE, "total": HALF_LIFE}, limit=("count", MAX_COUNT), forgotten=("count", FORGOTTEN))


class Mean(Record):
    key: u8
    stamp: i4
    count: f4
    total: f4


@inlined
def _left(entry: Mean, now: int) -> float:
    left = decay(f32(now - entry.stamp) * f32(1 / HALF_LIFE))
    return left * f32(entry.count * left >= f32(FORGOTTEN))


@inlined
def mean_of(entry: Mean, now: int, smoothing: float) -> float:
    left = _left(entry, now)
    return entry.total * left / (entry.count * left + smoothing)


@inlined
def add_value(entry: Mean, key: int, now: int, value: float) -> None:
    left = _left(entry, now) * (f32(0.99) if entry.count > f32(MAX_COUNT) else f32(1))
    entry.key, entry.stamp = key, now
    entry.count, entry.total = entry.count * left + f32(1), entry.total * left + value


def alive(entries: np.ndarray, now: int) -> np.ndarray:
    # The margin covers the rounding of `decay`.
    return entries["count"] * np.exp2((entries["stamp"] - now) * f32(1 / HALF_LIFE)) > 0.99 * FORGOTTEN
