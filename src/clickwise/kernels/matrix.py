"""Small matrix products on flat arrays. Each result is summed in one order, whatever the rows around it."""

from typing import Any, NamedTuple

import numpy as np
from numba.core.codegen import get_host_cpu_features

from clickwise.kernels.jit import inlined
from clickwise.kernels.simd import LANES, broadcast, fma, load, store

# Without AVX-512, a tile two vectors wide has more sums than there are registers.
TILE_VECTORS = 2 if "+avx512f" in get_host_cpu_features() else 1


class Matrix(NamedTuple):
    array: np.ndarray
    at: int
    stride: int  # From one row to the next. With 0, one row stands for all.


@inlined
def _load(matrix: Matrix, row: int, column: int) -> Any:
    return load(matrix.array, matrix.at + row * matrix.stride + column)


@inlined  # So that `transpose_a` is a constant, which saves a quarter of a network's training.
def multiply(c: Matrix, start: Matrix, a: Matrix, b: Matrix, sizes: tuple[int, int, int], transpose_a: bool) -> None:
    """C = START + A B. `sizes` are C's rows, B's rows, and their columns, which are a multiple of LANES.

    Tiles are four rows by TILE_VECTORS. One that overhangs an edge repeats the last row or vector.
    """
    rows, depth, columns = sizes
    a_row, a_column = (1, a.stride) if transpose_a else (a.stride, 1)
    for j0 in range(0, columns, TILE_VECTORS * LANES):
        j1 = min(j0 + LANES, columns - LANES)
        for i0 in range(0, rows, 4):
            i1, i2, i3 = min(i0 + 1, rows - 1), min(i0 + 2, rows - 1), min(i0 + 3, rows - 1)
            s00, s01 = _load(start, i0, j0), _load(start, i0, j1)
            s10, s11 = _load(start, i1, j0), _load(start, i1, j1)
            s20, s21 = _load(start, i2, j0), _load(start, i2, j1)
            s30, s31 = _load(start, i3, j0), _load(start, i3, j1)
            for k in range(depth):
                b0, b1, at = _load(b, k, j0), _load(b, k, j1), a.at + k * a_column
                a0, a1 = broadcast(a.array, at + i0 * a_row), broadcast(a.array, at + i1 * a_row)
                a2, a3 = broadcast(a.array, at + i2 * a_row), broadcast(a.array, at + i3 * a_row)
                s00, s01, s10, s11 = fma(a0, b0, s00), fma(a0, b1, s01), fma(a1, b0, s10), fma(a1, b1, s11)
                s20, s21, s30, s31 = fma(a2, b0, s20), fma(a2, b1, s21), fma(a3, b0, s30), fma(a3, b1, s31)
            store(c.array, c.at + i0 * c.stride + j0, s00)
            store(c.array, c.at + i1 * c.stride + j0, s10)
            store(c.array, c.at + i2 * c.stride + j0, s20)
            store(c.array, c.at + i3 * c.stride + j0, s30)
            if TILE_VECTORS == 2:  # Or else the compiler drops these sums.
                store(c.array, c.at + i0 * c.stride + j1, s01)
                store(c.array, c.at + i1 * c.stride + j1, s11)
                store(c.array, c.at + i2 * c.stride + j1, s21)
                store(c.array, c.at + i3 * c.stride + j1, s31)


@inlined
def add_scaled(target: np.ndarray, target_at: int, source: np.ndarray, source_at: int, scale: float, size: int) -> None:
    for at in range(0, size, LANES):
        store(target, target_at + at, fma(load(source, source_at + at), scale, load(target, target_at + at)))


@inlined
def set_scaled(target: np.ndarray, target_at: int, source: np.ndarray, source_at: int, scale: float, size: int) -> None:
    for at in range(0, size, LANES):
        store(target, target_at + at, load(source, source_at + at) * scale)


@inlined
def clear(target: np.ndarray, target_at: int, size: int) -> None:
    for at in range(0, size, LANES):
        store(target, target_at + at, 0)
