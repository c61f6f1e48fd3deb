"""What blocks are built from: a product of activations and weights, and the state's way from step to step."""

from typing import NamedTuple

import numpy as np

from clickwise.kernels.jit import routine
from clickwise.kernels.matrix import Matrix, add_scaled, multiply, set_scaled
from clickwise.kernels.scalar import f32
from clickwise.models.network.records import Gradients, Layer, Workspace

# So many rows of activations and slopes stay in the nearest cache.
CACHED_ROWS = 64


class Product(NamedTuple):
    """sums = input x weights + bias, at these columns and offsets. With a bias of -1, it adds to the sums."""

    input: int
    inputs: int
    sums: int
    width: int
    weights: int
    bias: int
    stride: int


@routine
def apply(product: Product, weights: np.ndarray, activations: np.ndarray, first: int, stop: int) -> None:
    sums = Matrix(activations, first * product.stride + product.sums, product.stride)
    inputs = Matrix(activations, first * product.stride + product.input, product.stride)
    start = Matrix(weights, product.bias, 0) if product.bias >= 0 else sums
    sizes = stop - first, product.inputs, product.width
    multiply(sums, start, inputs, Matrix(weights, product.weights, product.width), sizes, np.bool_(False))


@routine
def transpose(product: Product, weights: np.ndarray, transposed: np.ndarray) -> None:
    at, rows, columns = product.weights, product.inputs, product.width
    for column in range(columns):
        for row in range(rows):
            transposed[np.uint64(column * rows + row)] = weights[np.uint64(at + row * columns + column)]


@routine
def add_input_slopes(product: Product, gradients: Gradients, first: int, stop: int) -> None:
    """The product's weights must have been transposed."""
    inputs = Matrix(gradients.activations, first * product.stride + product.input, product.stride)
    sums = Matrix(gradients.activations, first * product.stride + product.sums, product.stride)
    weights = Matrix(gradients.transposed, 0, product.inputs)
    multiply(inputs, inputs, sums, weights, (stop - first, product.width, product.inputs), np.bool_(False))


@routine
def add_weight_slopes(product: Product, activations: np.ndarray, gradients: Gradients, count: int) -> None:
    weights = Matrix(gradients.weights, product.weights, product.width)
    for first in range(0, count, CACHED_ROWS):
        inputs = Matrix(activations, first * product.stride + product.input, product.stride)
        sums = Matrix(gradients.activations, first * product.stride + product.sums, product.stride)
        rows = min(count - first, CACHED_ROWS)
        multiply(weights, weights, inputs, sums, (product.inputs, rows, product.width), np.bool_(True))
        for row in range(rows if product.bias >= 0 else 0):
            add_scaled(gradients.weights, product.bias, sums.array, sums.at + row * sums.stride, 1, product.width)


@routine
def step_forward(layer: Layer, recurrent: Product, weights: np.ndarray, work: Workspace, first: int, stop: int) -> None:
    """Give a time step's rows their `previous`, which is the mean output of the step before, and apply the product."""
    plan, activations = work.plan, work.activations
    for row in range(first, stop):
        source, sources, previous = plan[row].source, plan[row].sources, row * layer.stride + layer.previous
        if sources > 0:
            set_scaled(activations, previous, activations, source * layer.stride + layer.output, 1, layer.size)
        if sources > 1:
            for other in range(source + 1, source + sources):
                add_scaled(activations, previous, activations, other * layer.stride + layer.output, 1, layer.size)
            set_scaled(activations, previous, activations, previous, f32(1) / f32(sources), layer.size)
    apply(recurrent, weights, activations, first, stop)


@routine
def step_back(layer: Layer, recurrent: Product, plan: np.ndarray, gradients: Gradients, first: int, stop: int) -> None:
    """The reverse of `step_forward`. The first step has none before it."""
    slopes = gradients.activations
    if first > 0:
        add_input_slopes(recurrent, gradients, first, stop)
    for row in range(first, stop):
        source, sources, previous = plan[row].source, plan[row].sources, row * layer.stride + layer.previous
        for other in range(source, source + sources):
            add_scaled(slopes, other * layer.stride + layer.output, slopes, previous, f32(1) / f32(sources), layer.size)
