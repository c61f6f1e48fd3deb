"""A binary heap of integers in an array, lowest first."""

from typing import Any

import numpy as np

from clickwise.kernels.jit import inlined


@inlined
def sink(heap: np.ndarray, size: int, at: int) -> None:
    """Move one value down to its place."""
    value = heap[at]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += heap[min(child + 1, size - 1)] < heap[child]
        if value <= heap[child]:
            break
        heap[at], at = heap[child], child
    heap[at] = value


@inlined
def heapify(heap: np.ndarray, size: int) -> None:
    for at in range(size // 2 - 1, -1, -1):
        sink(heap, size, at)


@inlined
def sort_distinct(values: Any) -> int:
    """Put the distinct values first, from the lowest, and give their number. Numba's own sort allocates."""
    heapify(values, len(values))
    for size in range(len(values) - 1, 0, -1):
        values[0], values[size] = values[size], values[0]
        sink(values, size, 0)
    for at in range(len(values) // 2):
        values[at], values[-1 - at] = values[-1 - at], values[at]
    count = min(len(values), 1)
    for value in values:
        if value != values[count - 1]:
            values[count], count = value, count + 1
    return count
