"""Learning from one minibatch after another: back-propagation through time, and a step of SGD or Adam."""

from typing import NamedTuple

import numpy as np

from clickwise.events.records import Batch
from clickwise.kernels.jit import kernel, routine
from clickwise.kernels.matrix import add_scaled
from clickwise.kernels.record import Record, f4, i8
from clickwise.kernels.scalar import f32, sigmoid, u64
from clickwise.kernels.simd import LANES, aligned, fma, if_greater, load, prefetch, sqrt, store
from clickwise.models.network.layout import Shape, parameters_of
from clickwise.models.network.passes import backward, embedding_at, forward
from clickwise.models.network.records import FlatNetwork, Gradients, Workspace
from clickwise.models.network.sequences import NO_STATES, Sequences, States, carry_states, plan_minibatch
from clickwise.models.stage import CLICKS, IMPRESSIONS

ADAM_DECAYS = 0.9, 0.998
MAX_STEP = 0.5


class Schedule(Record):
    rate: f4
    embedding_rate: f4
    l2: f4
    shift: f4
    adam: i8
    steps: i8


class Optimizer(NamedTuple):
    """What one thread needs to train a network, besides its workspace."""

    schedule: np.ndarray  # one Schedule
    gradients: Gradients
    speeds: np.ndarray  # Each weight's share of the rate.
    penalised: np.ndarray  # 1 where L2 applies.
    mean: np.ndarray  # Adam's moments.
    square: np.ndarray
    touched: np.ndarray  # A bit for each embedding that has moved.
    states: States  # None: each sequence starts from zero.


def optimizer_for(shape: Shape, network: FlatNetwork, work: Workspace) -> Optimizer:
    slopes, transposed, speeds, penalised, mean, square = (aligned(len(network.weights)) for _ in range(6))
    for parameter in parameters_of(shape).values():
        parameter.view(speeds)[:] = parameter.speed
        parameter.view(penalised)[:] = parameter.penalised or parameter.gain is not None
    gradients = Gradients(aligned(len(work.plan)), aligned(len(work.activations)), slopes, transposed)
    touched = np.zeros(len(network.embeddings) // 64 + 1, u64)
    return Optimizer(np.zeros(1, Schedule), gradients, speeds, penalised, mean, square, touched, NO_STATES)


@routine
def _step_embeddings(
    network: FlatNetwork, plan: np.ndarray, optimizer: Optimizer, tokens: np.ndarray, labels: np.ndarray, count: int
) -> None:
    """Plain SGD, on the rows in use alone."""
    embeddings, layer, schedule = network.embeddings, network.layers[0], optimizer.schedule[0]
    for index in range(count if len(embeddings) else 0):
        row, sums = plan[index].row, index * layer.stride + layer.sums
        rate = schedule.embedding_rate / max(labels[row, IMPRESSIONS], f32(1))
        for place in range(tokens.shape[1]):
            token = tokens[row, place]
            if token != 0:
                at, moved = embedding_at(embeddings, token), u64(token) & u64(len(embeddings) - 1)
                add_scaled(embeddings, at, embeddings, at, -rate * schedule.l2, layer.width)
                add_scaled(embeddings, at, optimizer.gradients.activations, sums, -rate, layer.width)
                optimizer.touched[moved >> u64(6)] |= u64(1) << (moved & u64(63))


@routine
def _step(weights: np.ndarray, optimizer: Optimizer, count: int) -> None:
    schedule = optimizer.schedule[0]
    schedule.steps += 1
    first, second = ADAM_DECAYS
    rate, l2, adam = schedule.rate, schedule.l2 * f32(count), schedule.adam
    if adam:
        rate = f32(rate * (1 - second**schedule.steps) ** 0.5 / (1 - first**schedule.steps))
    for at in range(0, len(weights), LANES):
        weight = load(weights, at)
        slope = fma(weight * l2, load(optimizer.penalised, at), load(optimizer.gradients.weights, at))
        if adam:
            # The tiny terms keep the moments of an unused weight clear of denormal numbers, which are slow.
            mean = fma(load(optimizer.mean, at), first, fma(slope, 1 - first, 1e-20))
            square = fma(load(optimizer.square, at), second, fma(slope * slope, 1 - second, 1e-12))
            store(optimizer.mean, at, mean)
            store(optimizer.square, at, square)
            slope = mean / sqrt(square)
        step = slope * rate * load(optimizer.speeds, at)
        step = if_greater(step, MAX_STEP, MAX_STEP, if_greater(step, -MAX_STEP, step, -MAX_STEP))
        store(weights, at, weight - step)


@kernel
def descend(
    network: FlatNetwork, work: Workspace, optimizer: Optimizer, sequences: Sequences, batch: Batch,
    labels: np.ndarray, cursor: int, rows: int,
) -> tuple[int, int]:  # fmt: skip
    """Learn from about `rows` rows, going on from sequence `cursor`. Gives the next one, and the rows learned."""
    layout, gradients, done = network.layout[0], optimizer.gradients, 0
    while done < rows:
        count, cursor = plan_minibatch(layout, work, sequences, cursor, batch, optimizer.states, np.bool_(True))
        if count == 0:
            break
        for index in range(count):
            prefetch(labels, labels.shape[1] * np.int64(work.plan[index].row))
            prefetch(batch.tokens, batch.tokens.shape[1] * np.int64(work.plan[index].row))
        forward(network, work, batch, count)
        carry_states(layout, work, count, optimizer.states, np.bool_(False))
        for index in range(count):
            row, pclick = work.plan[index].row, f32(sigmoid(work.outputs[index].logit + optimizer.schedule[0].shift))
            gradients.logits[index] = pclick * labels[row, IMPRESSIONS] - labels[row, CLICKS]
        backward(network, work, gradients, batch, count)
        _step_embeddings(network, work.plan, optimizer, batch.tokens, labels, count)
        _step(network.weights, optimizer, count)
        done += count
    return cursor, done
