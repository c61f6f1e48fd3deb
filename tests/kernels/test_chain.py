import gc
import weakref
from typing import NamedTuple

import numpy as np
import pytest

from clickwise.events.records import Step
from clickwise.kernels.chain import chained
from clickwise.kernels.jit import fixed_kernel
from clickwise.kernels.prepared import Prepared


class Settings(NamedTuple):
    is_on: bool
    scale: float
    steps: np.ndarray
    sizes: tuple[int, int]


@fixed_kernel
def add(settings, text, grid):
    for row in range(settings.sizes[0]):
        for column in range(settings.sizes[1] if settings.is_on else 0):
            grid[row, column] += settings.scale * settings.steps[row].prior + text[column]
    return settings.sizes


@fixed_kernel
def square(grid, rows):
    if grid[0, 0] < 0:
        raise ValueError("Negative.")
    for row in range(rows):
        for column in range(grid.shape[1]):
            grid[row, column] **= 2


def work():
    grid, steps = np.zeros((3, 4)), np.zeros(3, Step)
    steps["prior"] = 1, 2, 3
    on, off = (add.bound(Settings(is_on, 0.5, steps, (3, 2)), b"\1\2", grid) for is_on in (True, False))
    return Prepared([on, square.bound(grid, 2), lambda: np.sqrt(grid, out=grid), off, on], grid), steps


def test_a_chain_does_what_its_calls_do_from_the_arrays_as_they_then_are():
    (apart, steps), (joined, its_steps) = work(), work()
    joined = joined._replace(calls=chained(joined.calls))
    assert len(joined.calls) == 3
    for prior in 7, 9:
        steps["prior"][0] = its_steps["prior"][0] = prior
        assert (joined.run() == apart.run()).all() and joined.result[0, 1] > prior


def test_an_error_ends_a_chain_and_reaches_the_caller():
    failing, other = np.full((1, 1), -2.0), np.full((1, 1), 3.0)
    (chain,) = chained([square.bound(other, 1), square.bound(failing, 1), square.bound(other, 1)])
    with pytest.raises(ValueError, match="Negative"):
        chain()
    assert other[0, 0] == 9


def test_a_chain_holds_its_arrays_for_as_long_as_it_lives():
    held = weakref.ref(grid := np.ones((1, 1)))
    calls = chained([square.bound(grid, 1)])
    del grid
    gc.collect()
    assert held() is not None
    del calls
    assert held() is None
