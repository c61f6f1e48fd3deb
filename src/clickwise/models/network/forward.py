"""A network's forward pass over one block, for scoring and training alike."""

import math
from typing import Any

import numpy as np

from clickwise.kernels.jit import inlined, routine
from clickwise.kernels.matrix import add_scaled, multiply, set_scaled
from clickwise.kernels.scalar import FEATURE_UNIT, f32
from clickwise.kernels.simd import LANES, floats, fma, if_greater, load, load_as_floats, prefetch, store, total
from clickwise.models.network.parameters import BIAS, GRU, PRIOR_GAIN, RELU, RNN, SIGMOID, SKIP, TANH

# Log odds stay within this, so that every probability is strictly between 0 and 1.
LARGEST_LOGIT = 16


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


@routine
def _activate(layer: Any, tape: Any, stride: int, first: int, stop: int) -> None:
    kind, size = layer.kind, layer.size
    output, sums, echo, previous = layer.output, layer.sums, layer.echo, layer.previous
    for row in range(first, stop):
        for at in range(row * stride, row * stride + size, LANES):
            value = load(tape, at + sums)
            if kind == GRU:  # As in PyTorch. The gates replace their sums.
                reset = logistic(value + load(tape, at + echo))
                keep = logistic(load(tape, at + sums + size) + load(tape, at + echo + size))
                new = tanh(fma(reset, load(tape, at + echo + 2 * size), load(tape, at + sums + 2 * size)))
                store(tape, at + sums, reset)
                store(tape, at + sums + size, keep)
                store(tape, at + sums + 2 * size, new)
                value = fma(keep, load(tape, at + previous) - new, new)
            elif kind == RELU:
                value = if_greater(value, 0, value, 0)
            elif kind == SIGMOID:
                value = logistic(value)
            elif kind in (TANH, RNN):
                value = tanh(value)
            store(tape, at + output, value)


@inlined
def embedding_at(embeddings: Any, token: int) -> int:
    return (np.int64(token) & (len(embeddings) - 1)) * embeddings.shape[1]


@routine
def _recur(layer: Any, weights: Any, work: Any, stride: int) -> None:
    tape, size = work.tape, layer.size
    for wave in range(len(work.waves) - 1):
        first, stop = work.waves[wave], work.waves[wave + 1]
        for row in range(first, stop):
            source, sources, previous = work.plan[row].source, work.plan[row].sources, row * stride + layer.previous
            if sources > 0:
                set_scaled(tape, previous, tape, source * stride + layer.output, 1, size)
            if sources > 1:
                for other in range(source + 1, source + sources):
                    add_scaled(tape, previous, tape, other * stride + layer.output, 1, size)
                set_scaled(tape, previous, tape, previous, f32(1) / f32(sources), size)
        at = first * stride
        start, start_at, start_row = tape, at + layer.sums, stride
        if layer.kind == GRU:
            start, start_at, start_row = weights, layer.recurrent_bias, 0
        multiply(
            tape, at + layer.echo, stride, start, start_at, start_row, tape, at + layer.previous, stride, np.int64(1),
            weights, layer.recurrent, layer.fan, stop - first, size, layer.fan,
        )  # fmt: skip
        _activate(layer, tape, stride, first, stop)


@routine
def _read_out(head: Any, weights: Any, work: Any, batch: Any, count: int) -> None:
    """Position has a unit of its own: it adds to the log odds, and may multiply the probability by a reach."""
    for index in range(count):
        row, lanes, at = work.plan[index].row, floats(0), index * head.tape + head.outputs
        for column in range(0, head.outputs_size, LANES):
            lanes = fma(load(work.tape, at + column), load(weights, head.readout + column), lanes)
        for column in range(0, head.features if head.skip_column >= 0 else 0, LANES):
            lanes = fma(load(work.tape, index * head.tape + column), load(weights, head.direct + column), lanes)
        quality, slot, out = total(lanes) + weights[head.scalars + BIAS], batch.context[row].slot, work.outputs[index]
        if head.skip_column >= 0:
            quality += weights[head.scalars + SKIP] * f32(batch.x[row, head.skip_column]) * f32(1 / FEATURE_UNIT)
        logit = quality + weights[head.offset + slot] + weights[head.scalars + PRIOR_GAIN] * weights[head.prior + slot]
        logit = min(max(logit, f32(-LARGEST_LOGIT)), f32(LARGEST_LOGIT))
        out[0], out[1], out[2], out[3] = quality, logit, 1, 0
        if head.multiplied:
            against, missed = math.exp(-logit), math.exp(-weights[head.reach + slot])
            odds_against = against + missed + against * missed
            out[1] = -math.log(odds_against)
            out[2], out[3] = against * (f32(1) + missed) / odds_against, missed * (f32(1) + against) / odds_against


@routine
def forward(net: Any, work: Any, batch: Any, count: int) -> None:
    head, weights, tape = net.head[0], net.weights, work.tape
    stride, features = head.tape, head.features
    for index in range(count):
        start = np.int64(work.plan[index].row) * features
        for at in range(0, features, LANES):
            scale, shift = load(weights, head.scale + at), load(weights, head.shift + at)
            store(tape, index * stride + at, fma(load_as_floats(batch.x, start + at), scale, shift))
        for place in range(batch.tokens.shape[1] if len(net.embeddings) else 0):
            prefetch(net.embeddings, embedding_at(net.embeddings, batch.tokens[work.plan[index].row, place]))
    for depth in range(len(net.layers)):
        layer = net.layers[depth]
        multiply(
            tape, layer.sums, stride, weights, layer.bias, np.int64(0), tape, layer.source, stride, np.int64(1),
            weights, layer.weights, layer.fan, count, layer.inputs, layer.fan,
        )  # fmt: skip
        for index in range(count if depth == 0 and (head.mixed or len(net.embeddings)) else 0):
            row, sums = work.plan[index].row, index * stride + layer.sums
            if head.mixed:
                add_scaled(tape, sums, weights, head.slot_inputs + batch.context[row].slot * layer.fan, 1, layer.fan)
            for place in range(batch.tokens.shape[1] if len(net.embeddings) else 0):
                token = batch.tokens[row, place]
                if token != 0:
                    add_scaled(tape, sums, net.embeddings, embedding_at(net.embeddings, token), 1, layer.fan)
        if layer.kind >= RNN:
            _recur(layer, weights, work, stride)
        else:
            _activate(layer, tape, stride, np.int64(0), count)
    _read_out(head, weights, work, batch, count)
