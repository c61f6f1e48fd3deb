"""Hashing, and the few functions that features spend their time in."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from clickwise.kernels.jit import inlined, intrinsic, kernel

# Casts, whose results Numba types and mypy need not.
f32: Any = np.float32
u32: Any = np.uint32
u64: Any = np.uint64
# Features are 16-bit fixed point: compact, and the same number in training and serving.
FEATURE_UNIT = 1024


@inlined
def mix(a: Any, b: Any) -> Any:
    """Hash an ordered pair of integers. Saved models depend on it."""
    x = u64(a) * u64(0x9E3779B97F4A7C15) + u64(b)
    x = (x ^ (x >> u64(32))) * u64(0xD6E8FEB86659FD93)
    return x ^ (x >> u64(29))


@kernel
def _draw(keys: Any, seed: Any, draws: Any) -> None:
    for index in range(len(keys)):
        draws[index] = (mix(mix(keys[index], seed), 1) >> u64(11)) / 2.0**53


def uniforms(keys: np.ndarray, seed: int) -> np.ndarray:
    """A number in [0, 1) that depends on each key and the seed alone."""
    _draw(keys.astype(u64), u64(seed % 2**64), draws := np.empty(len(keys)))
    return draws


@intrinsic
def _reinterpret(typer: Any, value: Any) -> Any:
    other = types.int32 if value == types.float32 else types.float32
    return other(value), lambda context, builder, _, args: builder.bitcast(args[0], context.get_value_type(other))


@intrinsic
def trailing_zeros(typer: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, _, args: builder.cttz(args[0], cgutils.false_bit)


@inlined
def log2(value: Any) -> Any:
    """Within 0.002 of the logarithm of a positive number, and exact at powers of two."""
    bits = _reinterpret(f32(value))
    rest = f32(bits & 0x7FFFFF) * f32(2.0**-23)
    return f32((bits >> 23) - 127) + rest * (f32(1.4208645) + rest * (f32(-0.5772507) + rest * f32(0.1563862)))


@inlined
def decay(half_lives: Any) -> Any:
    """What is left after so many half-lives, within 0.01%, and much closer for short times."""
    x = min(f32(half_lives), f32(60))
    whole = np.int32(x + f32(0.5))
    t = (f32(whole) - x) * f32(math.log(2))
    series = f32(1) + t * (f32(1) + t * (f32(1 / 2) + t * (f32(1 / 6) + t * f32(1 / 24))))
    return series * _reinterpret(np.int32((127 - whole) << 23))


@inlined
def fixed(value: Any) -> Any:
    """A feature's stored form."""
    scaled = min(max(f32(value) * f32(FEATURE_UNIT), f32(-32000)), f32(32000))
    return np.int16(np.int32(scaled + f32(32768.5)) - 32768)


@inlined
def count_under(ordered: Any, value: Any, or_equal: bool) -> int:
    """As `np.searchsorted`, whose compiled form imports SciPy whenever it is loaded."""
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) >> 1
        is_under = ordered[middle] <= value if or_equal else ordered[middle] < value
        low, high = (middle + 1, high) if is_under else (low, middle)
    return low


@inlined
def sigmoid(logit: Any) -> Any:
    return 1 / (1 + math.exp(-logit))


@inlined
def logit(probability: Any) -> Any:
    return math.log(probability / (1 - probability))
