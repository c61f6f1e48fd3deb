"""The gated recurrent unit, as in PyTorch. The sums s and the recurrent input h have a part for each gate:

reset = logistic(s + h), keep = logistic(s + h), new = tanh(s + reset h), output = keep previous + (1 - keep) new.
"""

import numpy as np

from clickwise.kernels.jit import inlined, routine
from clickwise.kernels.simd import LANES, fma, load, store
from clickwise.models.network.block import Block, Parameter
from clickwise.models.network.dense import logistic, tanh
from clickwise.models.network.products import Product, add_weight_slopes, step_back, step_forward, transpose
from clickwise.models.network.records import Gradients, Layer, Workspace

GATES = 3
# The units start out remembering for 1 to so many steps (Tallec and Ollivier 2018).
LONGEST_MEMORY = 16


def parameters(units: int) -> dict[str, Parameter]:
    reset, keep, new = np.zeros(units), np.linspace(0, np.log(LONGEST_MEMORY), units), np.zeros(units)
    return {
        "bias": Parameter((GATES, units), start=np.array([reset, keep, new])),
        "recurrent": Parameter((units, GATES, units), gain=1),
        "recurrent_bias": Parameter((GATES, units)),
    }


@inlined
def _recurrent(layer: Layer) -> Product:
    """The recurrent input follows the sums, so each gate's is a width after its sum."""
    bias = layer.own + layer.size * layer.width
    return Product(layer.previous, layer.size, layer.sums + layer.width, layer.width, layer.own, bias, layer.stride)


@routine
def forward(layer: Layer, weights: np.ndarray, work: Workspace, count: int) -> None:
    values, size, width = work.activations, layer.size, layer.width
    sums, output, previous = layer.sums, layer.output, layer.previous
    for step in range(len(work.time_steps) - 1):
        first, stop = work.time_steps[step], work.time_steps[step + 1]
        step_forward(layer, _recurrent(layer), weights, work, first, stop)
        for start in range(first * layer.stride, stop * layer.stride, layer.stride):
            for at in range(start, start + size, LANES):
                reset_at, keep_at, new_at = at + sums, at + sums + size, at + sums + 2 * size
                reset = logistic(load(values, reset_at) + load(values, reset_at + width))
                keep = logistic(load(values, keep_at) + load(values, keep_at + width))
                new = tanh(fma(reset, load(values, new_at + width), load(values, new_at)))
                store(values, reset_at, reset)  # The gates replace their sums.
                store(values, keep_at, keep)
                store(values, new_at, new)
                store(values, at + output, fma(keep, load(values, at + previous) - new, new))


@routine
def backward(layer: Layer, weights: np.ndarray, work: Workspace, gradients: Gradients, count: int) -> None:
    values, slopes, size, width = work.activations, gradients.activations, layer.size, layer.width
    sums, output, previous = layer.sums, layer.output, layer.previous
    transpose(_recurrent(layer), weights, gradients.transposed)
    for step in range(len(work.time_steps) - 2, -1, -1):
        first, stop = work.time_steps[step], work.time_steps[step + 1]
        for start in range(first * layer.stride, stop * layer.stride, layer.stride):
            for at in range(start, start + size, LANES):
                reset_at, keep_at, new_at = at + sums, at + sums + size, at + sums + 2 * size
                reset, keep, new = load(values, reset_at), load(values, keep_at), load(values, new_at)
                slope = load(slopes, at + output)
                in_new = slope * (1 - keep) * (1 - new * new)
                in_keep = slope * (load(values, at + previous) - new) * keep * (1 - keep)
                in_reset = in_new * load(values, new_at + width) * reset * (1 - reset)
                store(slopes, at + previous, slope * keep)
                store(slopes, reset_at, in_reset)
                store(slopes, reset_at + width, in_reset)
                store(slopes, keep_at, in_keep)
                store(slopes, keep_at + width, in_keep)
                store(slopes, new_at, in_new)
                store(slopes, new_at + width, in_new * reset)
        step_back(layer, _recurrent(layer), work.plan, gradients, first, stop)
    add_weight_slopes(_recurrent(layer), values, gradients, count)


GRU = Block("gru", forward, backward, parameters, recurrent=True, gates=GATES, activations=2 * GATES)
