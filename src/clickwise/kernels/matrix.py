"""Small matrix products on flat arrays. Each result is summed in one order, whatever the rows around it."""

from typing import Any

from clickwise.kernels.jit import inlined, routine
from clickwise.kernels.simd import LANES, broadcast, fma, load, store


@routine
def multiply(
    c: Any, c_at: int, c_row: int,
    start: Any, start_at: int, start_row: int,
    a: Any, a_at: int, a_row: int, a_column: int,
    b: Any, b_at: int, b_row: int,
    rows: int, depth: int, columns: int,
) -> None:  # fmt: skip
    """C = START + A B. Each matrix is an array, an offset and strides. `columns` is a multiple of LANES.

    Tiles are four rows by two vectors. One that overhangs an edge repeats the last row or vector.
    """
    for j0 in range(0, columns, 2 * LANES):
        j1 = min(j0 + LANES, columns - LANES)
        for i0 in range(0, rows, 4):
            i1, i2, i3 = min(i0 + 1, rows - 1), min(i0 + 2, rows - 1), min(i0 + 3, rows - 1)
            s00, s01 = load(start, start_at + i0 * start_row + j0), load(start, start_at + i0 * start_row + j1)
            s10, s11 = load(start, start_at + i1 * start_row + j0), load(start, start_at + i1 * start_row + j1)
            s20, s21 = load(start, start_at + i2 * start_row + j0), load(start, start_at + i2 * start_row + j1)
            s30, s31 = load(start, start_at + i3 * start_row + j0), load(start, start_at + i3 * start_row + j1)
            for k in range(depth):
                b0, b1, at = load(b, b_at + k * b_row + j0), load(b, b_at + k * b_row + j1), a_at + k * a_column
                a0, a1 = broadcast(a, at + i0 * a_row), broadcast(a, at + i1 * a_row)
                a2, a3 = broadcast(a, at + i2 * a_row), broadcast(a, at + i3 * a_row)
                s00, s01, s10, s11 = fma(a0, b0, s00), fma(a0, b1, s01), fma(a1, b0, s10), fma(a1, b1, s11)
                s20, s21, s30, s31 = fma(a2, b0, s20), fma(a2, b1, s21), fma(a3, b0, s30), fma(a3, b1, s31)
            store(c, c_at + i0 * c_row + j0, s00)
            store(c, c_at + i0 * c_row + j1, s01)
            store(c, c_at + i1 * c_row + j0, s10)
            store(c, c_at + i1 * c_row + j1, s11)
            store(c, c_at + i2 * c_row + j0, s20)
            store(c, c_at + i2 * c_row + j1, s21)
            store(c, c_at + i3 * c_row + j0, s30)
            store(c, c_at + i3 * c_row + j1, s31)


@inlined
def add_scaled(target: Any, target_at: int, source: Any, source_at: int, scale: float, size: int) -> None:
    for at in range(0, size, LANES):
        store(target, target_at + at, fma(load(source, source_at + at), scale, load(target, target_at + at)))


@inlined
def set_scaled(target: Any, target_at: int, source: Any, source_at: int, scale: float, size: int) -> None:
    for at in range(0, size, LANES):
        store(target, target_at + at, load(source, source_at + at) * scale)


@inlined
def clear(target: Any, target_at: int, size: int) -> None:
    for at in range(0, size, LANES):
        store(target, target_at + at, 0)
