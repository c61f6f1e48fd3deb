"""The plain recurrent cell of Zhang et al. (2014): output = tanh(sums + previous x recurrent weights)."""

import numpy as np

from clickwise.kernels.jit import inlined, routine
from clickwise.kernels.simd import LANES, load, store
from clickwise.models.network.block import Block, Parameter
from clickwise.models.network.dense import tanh
from clickwise.models.network.products import Product, add_weight_slopes, step_back, step_forward, transpose
from clickwise.models.network.records import Gradients, Layer, Workspace


@inlined
def _recurrent(layer: Layer) -> Product:
    return Product(layer.previous, layer.size, layer.sums, layer.width, layer.own, -1, layer.stride)


@routine
def forward(layer: Layer, weights: np.ndarray, work: Workspace, count: int) -> None:
    for step in range(len(work.time_steps) - 1):
        first, stop = work.time_steps[step], work.time_steps[step + 1]
        step_forward(layer, _recurrent(layer), weights, work, first, stop)
        for start in range(first * layer.stride + layer.output, stop * layer.stride, layer.stride):
            for at in range(start, start + layer.size, LANES):
                store(work.activations, at, tanh(load(work.activations, at)))


@routine
def backward(layer: Layer, weights: np.ndarray, work: Workspace, gradients: Gradients, count: int) -> None:
    slopes, output, previous = gradients.activations, layer.output, layer.previous
    transpose(_recurrent(layer), weights, gradients.transposed)
    for step in range(len(work.time_steps) - 2, -1, -1):
        first, stop = work.time_steps[step], work.time_steps[step + 1]
        for start in range(first * layer.stride, stop * layer.stride, layer.stride):
            for at in range(start, start + layer.size, LANES):
                value = load(work.activations, at + output)
                store(slopes, at + output, load(slopes, at + output) * (1 - value * value))
                store(slopes, at + previous, 0)
        step_back(layer, _recurrent(layer), work.plan, gradients, first, stop)
    add_weight_slopes(_recurrent(layer), work.activations, gradients, count)


RNN = Block("rnn", forward, backward, lambda units: {"recurrent": Parameter((units, units), gain=1)}, recurrent=True)
