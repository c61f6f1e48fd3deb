"""Back-propagation through time over one block, and the step that follows it."""

from typing import Any, NamedTuple

import numpy as np

from clickwise.kernels.jit import kernel, routine
from clickwise.kernels.matrix import add_scaled, clear, multiply, set_scaled
from clickwise.kernels.scalar import FEATURE_UNIT, f32, sigmoid, u64
from clickwise.kernels.simd import LANES, aligned, fma, if_greater, load, prefetch, sqrt, store
from clickwise.models.network.forward import embedding_at, forward
from clickwise.models.network.parameters import BIAS, GRU, PRIOR_GAIN, RELU, RNN, SIGMOID, SKIP, TANH, Net
from clickwise.models.network.sequences import carry_states, plan_block

ADAM_DECAYS = 0.9, 0.998
LARGEST_STEP = 0.5
SCHEDULE = np.dtype(
    [(name, "f4") for name in ("rate", "embedding_rate", "l2", "shift")] + [("adam", "i8"), ("steps", "i8")]
)


class Learning(NamedTuple):
    """What one thread needs to train a network, besides its workspace."""

    schedule: np.ndarray  # one SCHEDULE
    speeds: np.ndarray  # Each weight's share of the rate; 0 holds it still.
    penalised: np.ndarray  # 1 where L2 applies.
    gradient: np.ndarray
    mean: np.ndarray  # Adam's moments.
    square: np.ndarray
    transposed: np.ndarray
    errors: np.ndarray  # The loss's slope in each value of the tape.
    touched: np.ndarray  # A bit for each embedding that has moved.


def learning(net: Net, tape: np.ndarray, speeds: np.ndarray, penalised: np.ndarray) -> Learning:
    gradient, mean, square, transposed = (aligned(len(net.weights)) for _ in range(4))
    touched = np.zeros(len(net.embeddings) // 64 + 1, u64)
    schedule, errors = np.zeros(1, SCHEDULE), aligned(len(tape))
    return Learning(schedule, speeds, penalised, gradient, mean, square, transposed, errors, touched)


@routine
def _deactivate(layer: Any, tape: Any, errors: Any, stride: int, first: int, stop: int) -> None:
    """From the error in a layer's output to that in its sums, and in the state that a GRU keeps."""
    kind, size = layer.kind, layer.size
    output, sums, echo, previous = layer.output, layer.sums, layer.echo, layer.previous
    for row in range(first, stop):
        for at in range(row * stride, row * stride + size, LANES):
            error, value = load(errors, at + output), load(tape, at + output)
            if kind == GRU:
                reset, keep = load(tape, at + sums), load(tape, at + sums + size)
                new = load(tape, at + sums + 2 * size)
                in_new = error * (1 - keep) * (1 - new * new)
                in_keep = error * (load(tape, at + previous) - new) * keep * (1 - keep)
                store(errors, at + previous, error * keep)
                store(errors, at + sums + size, in_keep)
                store(errors, at + echo + size, in_keep)
                store(errors, at + sums + 2 * size, in_new)
                store(errors, at + echo + 2 * size, in_new * reset)
                error = in_new * load(tape, at + echo + 2 * size) * reset * (1 - reset)
                store(errors, at + echo, error)
            elif kind == RELU:
                error = if_greater(value, 0, error, 0)
            elif kind == SIGMOID:
                error = error * value * (1 - value)
            elif kind in (TANH, RNN):
                error = error * (1 - value * value)
                if kind == RNN:
                    store(errors, at + previous, 0)
            store(errors, at + sums, error)


@routine
def _transpose(weights: Any, at: int, rows: int, columns: int, transposed: Any) -> None:
    for column in range(columns):
        for row in range(rows):
            transposed[np.uint64(column * rows + row)] = weights[np.uint64(at + row * columns + column)]


@routine
def _send_back(
    learn: Any, stride: int, first: int, stop: int, source: int, inputs: int, sums: int, fan: int
) -> None:  # fmt: skip
    """Add to the error in a product's inputs, by the weights in `transposed`."""
    at, errors, zero = first * stride, learn.errors, np.int64(0)
    multiply(
        errors, at + source, stride, errors, at + source, stride, errors, at + sums, stride, np.int64(1),
        learn.transposed, zero, inputs, stop - first, fan, inputs,
    )  # fmt: skip


@routine
def _gather(
    learn: Any, tape: Any, stride: int, count: int, source: int, inputs: int, sums: int, fan: int, at: int, bias: int
) -> None:
    """Add to the gradient of a product's weights, and of its bias if it has one."""
    gradient = learn.gradient
    multiply(
        gradient, at, fan, gradient, at, fan, tape, source, np.int64(1), stride, learn.errors, sums, stride,
        inputs, count, fan,
    )  # fmt: skip
    for row in range(count if bias >= 0 else 0):
        add_scaled(gradient, bias, learn.errors, row * stride + sums, 1, fan)


@routine
def _unfold(layer: Any, weights: Any, work: Any, learn: Any, stride: int, count: int) -> None:
    size, errors = layer.size, learn.errors
    _transpose(weights, layer.recurrent, size, layer.fan, learn.transposed)
    for wave in range(len(work.waves) - 2, -1, -1):
        first, stop = work.waves[wave], work.waves[wave + 1]
        _deactivate(layer, work.tape, errors, stride, first, stop)
        if wave > 0:
            _send_back(learn, stride, first, stop, layer.previous, size, layer.echo, layer.fan)
        for row in range(first, stop):
            source, sources = work.plan[row].source, work.plan[row].sources
            for other in range(source, source + sources):
                share = f32(1) / f32(sources)
                add_scaled(errors, other * stride + layer.output, errors, row * stride + layer.previous, share, size)
    bias = layer.recurrent_bias if layer.kind == GRU else -1
    _gather(learn, work.tape, stride, count, layer.previous, size, layer.echo, layer.fan, layer.recurrent, bias)


@routine
def _backward(net: Any, work: Any, learn: Any, batch: Any, labels: Any, count: int) -> None:
    head, weights, gradient, schedule = net.head[0], net.weights, learn.gradient, learn.schedule[0]
    stride, zero = head.tape, np.int64(0)
    clear(gradient, 0, len(gradient))
    for index in range(count):
        row, out, at = work.plan[index].row, work.outputs[index], index * stride + head.outputs
        slot, in_logit = (
            batch.context[row].slot,
            f32(sigmoid(out[1] + schedule.shift)) * labels[row, 1] - labels[row, 0],
        )
        error = in_logit * out[2]
        gradient[head.reach + slot] += in_logit * out[3]
        gradient[head.offset + slot] += error
        gradient[head.scalars + BIAS] += error
        gradient[head.scalars + PRIOR_GAIN] += error * weights[head.prior + slot]
        if head.skip_column >= 0:
            gradient[head.scalars + SKIP] += error * f32(batch.x[row, head.skip_column]) * f32(1 / FEATURE_UNIT)
            add_scaled(gradient, head.direct, work.tape, index * stride, error, head.features)
        add_scaled(gradient, head.readout, work.tape, at, error, head.outputs_size)
        set_scaled(learn.errors, at, weights, head.readout, error, head.outputs_size)
    for depth in range(len(net.layers) - 1, -1, -1):
        layer = net.layers[depth]
        if layer.kind >= RNN:
            _unfold(layer, weights, work, learn, stride, count)
        else:
            _deactivate(layer, work.tape, learn.errors, stride, zero, count)
        source, inputs = layer.source, layer.inputs
        _gather(learn, work.tape, stride, count, source, inputs, layer.sums, layer.fan, layer.weights, layer.bias)
        if depth > 0:
            _transpose(weights, layer.weights, inputs, layer.fan, learn.transposed)
            _send_back(learn, stride, zero, count, source, inputs, layer.sums, layer.fan)
    layer = net.layers[0]
    for index in range(count if head.mixed or len(net.embeddings) else 0):
        row, sums = work.plan[index].row, index * stride + layer.sums
        if head.mixed:
            add_scaled(
                gradient, head.slot_inputs + batch.context[row].slot * layer.fan, learn.errors, sums, 1, layer.fan
            )
        for place in range(batch.tokens.shape[1] if len(net.embeddings) else 0):
            token = batch.tokens[row, place]
            if token != 0:  # Plain SGD, on the rows in use alone.
                at, rate = embedding_at(net.embeddings, token), schedule.embedding_rate / max(labels[row, 1], f32(1))
                add_scaled(net.embeddings, at, net.embeddings, at, -rate * schedule.l2, layer.fan)
                add_scaled(net.embeddings, at, learn.errors, sums, -rate, layer.fan)
                moved = u64(token) & u64(len(net.embeddings) - 1)
                learn.touched[moved >> u64(6)] |= u64(1) << (moved & u64(63))


@routine
def _step(weights: Any, learn: Any, count: int) -> None:
    schedule = learn.schedule[0]
    schedule.steps += 1
    first, second = ADAM_DECAYS
    rate, l2, adam = schedule.rate, schedule.l2 * f32(count), schedule.adam
    if adam:
        rate = f32(rate * (1 - second**schedule.steps) ** 0.5 / (1 - first**schedule.steps))
    for at in range(0, len(weights), LANES):
        weight = load(weights, at)
        slope = fma(weight * l2, load(learn.penalised, at), load(learn.gradient, at))
        if adam:
            # The tiny terms keep the moments of an unused weight clear of denormal numbers, which are slow.
            mean = fma(load(learn.mean, at), first, fma(slope, 1 - first, 1e-20))
            square = fma(load(learn.square, at), second, fma(slope * slope, 1 - second, 1e-12))
            store(learn.mean, at, mean)
            store(learn.square, at, square)
            slope = mean / sqrt(square)
        step = slope * rate * load(learn.speeds, at)
        step = if_greater(step, LARGEST_STEP, LARGEST_STEP, if_greater(step, -LARGEST_STEP, step, -LARGEST_STEP))
        store(weights, at, weight - step)


@kernel
def descend(
    net: Any, work: Any, learn: Any, sequences: Any, batch: Any, labels: Any, states: Any, payload: Any,
    cursor: int, rows: int,
) -> tuple[int, int]:  # fmt: skip
    """Learn from about `rows` rows, going on from sequence `cursor`. Gives the next one, and the rows learned.

    `labels` has each row's clicks and impressions. The states are an empty table.
    """
    head, done = net.head[0], 0
    while done < rows:
        count, cursor = plan_block(
            head, work, sequences, cursor, batch.context, batch.x, states, payload, np.bool_(True)
        )
        if count == 0:
            break
        for index in range(count):
            prefetch(labels, 2 * np.int64(work.plan[index].row))
            prefetch(batch.tokens, batch.tokens.shape[1] * np.int64(work.plan[index].row))
        forward(net, work, batch, count)
        carry_states(head, work, count, states, payload, np.bool_(False))
        _backward(net, work, learn, batch, labels, count)
        _step(net.weights, learn, count)
        done += count
    return cursor, done
