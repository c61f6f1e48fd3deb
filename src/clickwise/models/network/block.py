"""The contract of a block, which is a kind of layer."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from clickwise.kernels.simd import padded
from clickwise.models.network.records import Gradients, Layer, Workspace


class Parameter(NamedTuple):
    """An array of weights. One with a `gain` multiplies inputs, which are its first axis, and L2 applies to it."""

    shape: tuple[int, ...]
    gain: float | None = None  # It starts uniform within this, over the root of its number of inputs,
    start: float | np.ndarray = 0.0  # or else at this.
    speed: float = 1.0  # Its share of the learning rate; 0 holds it still.
    penalised: bool = False  # L2 applies, though it has no gain.
    at: int = 0  # Where the layout has put it.

    @property
    def stored_shape(self) -> list[int]:
        """Units and inputs fill whole vectors."""
        shape = [*self.shape[:-1], padded(self.shape[-1])]
        return shape if self.gain is None else [padded(shape[0]), *shape[1:]]

    def view(self, weights: np.ndarray) -> np.ndarray:
        """Its part of an array that is laid out as the weights are, without the padding."""
        stored = weights[self.at :][: math.prod(self.stored_shape)].reshape(self.stored_shape)
        return stored[tuple(map(slice, self.shape))]


class Block(NamedTuple):
    """The network gives a layer its sums, `gates` for each unit, as input x weights + bias. The block does the rest."""

    name: str
    # Routines over so many rows: from the sums to the output, and from the output's slopes to those of the sums and
    # of its own parameters.
    forward: Callable[[Layer, np.ndarray, Workspace, int], None]
    backward: Callable[[Layer, np.ndarray, Workspace, Gradients, int], None]
    # Its own for so many units, stored in order from `layer.own` on. A "bias" replaces that of the sums.
    parameters: Callable[[int], dict[str, Parameter]] = lambda units: {}
    recurrent: bool = False
    gates: int = 1
    activations: int = 0  # Its own for each unit, the sums first. With none, the output overwrites the sums.
    gain: float = 1  # Of the input's weights.
    fixed_readout: bool = False  # Its output joins the log odds as it is.
