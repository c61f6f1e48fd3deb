"""A network's forward and backward pass over one minibatch: the inputs, each layer's block, and the head."""

import numpy as np

from clickwise.events.records import Batch
from clickwise.kernels.jit import inlined, routine
from clickwise.kernels.matrix import add_scaled, clear
from clickwise.kernels.simd import LANES, fma, load, load_as_floats, prefetch, store
from clickwise.models.network.blocks import block_backward, block_forward
from clickwise.models.network.head import head_backward, head_forward
from clickwise.models.network.products import Product, add_input_slopes, add_weight_slopes, apply, transpose
from clickwise.models.network.records import FlatNetwork, Gradients, Layer, Workspace


@inlined
def embedding_at(embeddings: np.ndarray, token: int) -> int:
    return (np.int64(token) & (len(embeddings) - 1)) * embeddings.shape[1]


@inlined
def _sums(layer: Layer) -> Product:
    return Product(layer.input, layer.inputs, layer.sums, layer.width, layer.weights, layer.bias, layer.stride)


@routine
def forward(network: FlatNetwork, work: Workspace, batch: Batch, count: int) -> None:
    layout, weights, embeddings, values = network.layout[0], network.weights, network.embeddings, work.activations
    stride, features, tokens = layout.stride, layout.features, batch.tokens.shape[1] if len(embeddings) else 0
    for index in range(count):
        row = np.int64(work.plan[index].row)
        for at in range(0, features, LANES):
            scale, shift = load(weights, layout.scale + at), load(weights, layout.shift + at)
            store(values, index * stride + at, fma(load_as_floats(batch.x, row * features + at), scale, shift))
        for place in range(tokens):
            prefetch(embeddings, embedding_at(embeddings, batch.tokens[row, place]))
    for depth in range(len(network.layers)):
        layer = network.layers[depth]
        apply(_sums(layer), weights, values, np.int64(0), count)
        for index in range(count if depth == 0 and (layout.mixed or tokens) else 0):
            row, sums, width = np.int64(work.plan[index].row), index * stride + layer.sums, layer.width
            if layout.mixed:
                add_scaled(values, sums, weights, layout.slot_inputs + batch.context[row].slot * width, 1, width)
            for place in range(tokens):
                if batch.tokens[row, place] != 0:
                    add_scaled(values, sums, embeddings, embedding_at(embeddings, batch.tokens[row, place]), 1, width)
        block_forward(layer.block, (layer, weights, work, count))
    head_forward(layout, weights, work, batch, count)


@routine
def backward(network: FlatNetwork, work: Workspace, gradients: Gradients, batch: Batch, count: int) -> None:
    """From `gradients.logits` to the rest. An embedding's slopes are those of the first layer's sums."""
    layout, first = network.layout[0], network.layers[0]
    clear(gradients.weights, 0, len(gradients.weights))
    head_backward(layout, network.weights, work, gradients, batch, count)
    for depth in range(len(network.layers) - 1, -1, -1):
        layer = network.layers[depth]
        block_backward(layer.block, (layer, network.weights, work, gradients, count))
        add_weight_slopes(_sums(layer), work.activations, gradients, count)
        if depth > 0:
            transpose(_sums(layer), network.weights, gradients.transposed)
            add_input_slopes(_sums(layer), gradients, np.int64(0), count)
    for index in range(count if layout.mixed else 0):
        at = layout.slot_inputs + batch.context[work.plan[index].row].slot * first.width
        add_scaled(gradients.weights, at, gradients.activations, index * first.stride + first.sums, 1, first.width)
