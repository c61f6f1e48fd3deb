"""Dense layers: output = f(sums)."""

from typing import Any

import numpy as np

from clickwise.kernels.jit import inlined, routine
from clickwise.kernels.simd import LANES, fma, if_greater, load, store
from clickwise.models.network.block import Block
from clickwise.models.network.records import Gradients, Layer, Workspace


@inlined
def tanh(x: Any) -> Any:
    """Lambert's continued fraction, cut at its seventh term: within 1e-4, and within 1e-6 up to 3."""
    x = if_greater(x, 4.97, 4.97, if_greater(x, -4.97, x, -4.97))
    square = x * x
    above = fma(fma(square + 378, square, 17325), square, 135135)
    return x * above / fma(fma(fma(square, 28, 3150), square, 62370), square, 135135)


@inlined
def logistic(x: Any) -> Any:
    return fma(tanh(x * 0.5), 0.5, 0.5)


def dense(name: str, activate: Any, chain: Any) -> Block:
    """`activate` is f on a vector. `chain(slope, y)` turns the slope in y = f(x) into that in x."""

    def forward(layer: Layer, weights: np.ndarray, work: Workspace, count: int) -> None:
        for start in range(layer.output, count * layer.stride, layer.stride):
            for at in range(start, start + layer.size, LANES):
                store(work.activations, at, activate(load(work.activations, at)))

    def backward(layer: Layer, weights: np.ndarray, work: Workspace, gradients: Gradients, count: int) -> None:
        for start in range(layer.output, count * layer.stride, layer.stride):
            for at in range(start, start + layer.size, LANES):
                store(gradients.activations, at, chain(load(gradients.activations, at), load(work.activations, at)))

    for function in (forward, backward, activate, chain):  # Cached machine code is linked by name.
        function.__qualname__ = f"{name}.{function.__qualname__}"
    activate, chain = inlined(activate), inlined(chain)
    return Block(name, routine(forward), routine(backward))


# Alone, it makes the network an LR, which starts from zero.
LINEAR = dense("linear", lambda x: x, lambda slope, y: slope)._replace(gain=0, fixed_readout=True)
RELU = dense("relu", lambda x: if_greater(x, 0, x, 0), lambda slope, y: if_greater(y, 0, slope, 0))
TANH = dense("tanh", lambda x: tanh(x), lambda slope, y: slope * (1 - y * y))
SIGMOID = dense("sigmoid", lambda x: logistic(x), lambda slope, y: slope * y * (1 - y))
