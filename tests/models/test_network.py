"""The network kernel against a row-by-row reference in float64, and its gradient against finite differences."""

import numpy as np
import pytest
from scipy.special import expit, logit

from clickwise.events.records import IN_TURN, KEY_FIELDS, SIDE_BY_SIDE, Batch, Context
from clickwise.kernels.scalar import FEATURE_UNIT
from clickwise.models.network.descent import descend, optimizer_for
from clickwise.models.network.layout import Shape, lay_out, parameters_of
from clickwise.models.network.sequences import link, workspace
from clickwise.models.network.stage import THREAD_ROWS, Network
from clickwise.training.examples import losses

FEATURES, SLOTS = 16, 3
ACTIVATIONS = {"relu": lambda x: np.maximum(x, 0), "tanh": np.tanh, "sigmoid": expit, "rnn": np.tanh}
SHAPES = {
    "nn": Shape(FEATURES, SLOTS, (("sigmoid", 9),), "added"),
    "deep": Shape(FEATURES, SLOTS, (("relu", 20), ("tanh", 7)), "multiplied", skip_column=2, embedding_rows=8),
    "rnn": Shape(FEATURES, SLOTS, (("rnn", 13),), "mixed", embedding_rows=8),
    "gru": Shape(FEATURES, SLOTS, (("relu", 18), ("gru", 17)), "multiplied", skip_column=0),
    "stacked": Shape(FEATURES, SLOTS, (("gru", 5), ("gru", 5)), "added"),
}


def random_network(shape):
    network, random = Network(shape, *lay_out(shape)[2:]), np.random.default_rng(0)
    layout, weights = network.flat.layout[0], network.flat.weights
    for parameter in parameters_of(shape).values():
        parameter.view(weights)[:] = random.uniform(-0.4, 0.4, parameter.shape) if parameter.speed else parameter.start
    weights[layout["scale"] :][:FEATURES], weights[layout["shift"] :][:FEATURES] = 1 / FEATURE_UNIT, -0.2
    weights[layout["prior"] :][:SLOTS] = 0, -0.5, -1
    network.flat.embeddings[:] = random.uniform(-0.4, 0.4, network.flat.embeddings.shape)
    return network


def random_batch(sizes, order, users=4):
    random, page = np.random.default_rng(1), np.repeat(np.arange(len(sizes)), sizes)
    context = np.zeros(len(page), Context)
    context["page"], context["slot"], context["order"] = page, random.integers(SLOTS, size=len(page)), order
    keys = np.repeat(random.integers(users, size=(len(sizes), len(KEY_FIELDS)), dtype="u8"), sizes, axis=0)
    x = random.integers(-FEATURE_UNIT, FEATURE_UNIT, (len(page), FEATURES), "i2")
    return Batch(x, context, keys, random.integers(20, size=(len(page), 2), dtype="u4"))


def random_labels(rows):
    return np.column_stack([np.random.default_rng(2).random(rows) < 0.4, np.ones(rows)]).astype("f4")


def learn_once(network, batch, labels, embedding_rate=0):
    """The optimizer after one minibatch of all the rows. Its rate is zero, so the weights stay."""
    rows = len(batch.x)
    work = workspace(network.flat, 8, rows)
    optimizer = optimizer_for(network.shape, network.flat, work)
    optimizer.schedule["embedding_rate"] = embedding_rate
    sequences = link(network.flat, batch, np.arange(rows, dtype="i4"), True)[0]
    descend(network.flat, work, optimizer, sequences, batch, labels, 0, rows)
    return optimizer


def plain_row(network, w, embeddings, batch, row, state):
    """The row's logit, and each layer's output."""
    layout, shape, slot = network.flat.layout[0], network.shape, batch.context["slot"][row]
    value = x = batch.x[row] / FEATURE_UNIT - 0.2
    outputs = []
    for depth, (layer, (kind, _)) in enumerate(zip(network.flat.layers, shape.layers, strict=True)):
        size, width = layer["size"], layer["width"]
        sums = value @ w[layer["weights"] :][: len(value) * width].reshape(-1, width) + w[layer["bias"] :][:width]
        if depth == 0 and shape.position == "mixed":
            sums += w[layout["slot_inputs"] + slot * width :][:width]
        if depth == 0 and len(embeddings):
            sums += sum(embeddings[token % len(embeddings)] for token in batch.tokens[row] if token)
        old = state[depth] if state else np.zeros(size)
        recurrent = old @ w[layer["own"] :][: size * width].reshape(size, width) if kind in ("rnn", "gru") else 0
        if kind == "gru":
            (r, z, n), (hr, hz, hn) = (
                np.split(sums, 3),
                np.split(recurrent + w[layer["own"] + size * width :][:width], 3),
            )
            value = expit(z + hz) * old + (1 - expit(z + hz)) * np.tanh(n + expit(r + hr) * hn)
        else:
            value = ACTIVATIONS[kind](sums + recurrent)
        outputs.append(value)
    bias, skip, gain = w[layout["scalars"] :][:3]
    score = bias + np.concatenate(outputs) @ w[layout["readout"] :][: sum(map(len, outputs))]
    if shape.skip_column >= 0:
        score += skip * batch.x[row, shape.skip_column] / FEATURE_UNIT + x @ w[layout["direct"] :][:FEATURES]
    p = expit(score + w[layout["offset"] + slot] + gain * w[layout["prior"] + slot])
    return logit(p * expit(w[layout["examination"] + slot]) if shape.position == "multiplied" else p), outputs


def plain_logits(network, weights, embeddings, batch):
    states, logits = {}, []
    for rows in np.split(np.arange(len(batch.x)), np.flatnonzero(np.diff(batch.context["page"])) + 1):
        user, in_turn = batch.keys[rows[0], 0], batch.context["order"][rows[0]] == IN_TURN
        state, outputs = states.get(user) if user else None, []
        for row in rows:
            score, output = plain_row(network, weights, embeddings, batch, row, state)
            logits.append(score)
            outputs.append(output)
            state = output if in_turn else state
        states[user] = state if in_turn else [np.mean(layer, axis=0) for layer in zip(*outputs, strict=True)]
    return np.array(logits)


@pytest.mark.parametrize("order", [IN_TURN, SIDE_BY_SIDE])
@pytest.mark.parametrize("name", SHAPES)
def test_scores_equal_the_reference(name, order):
    network, batch = random_network(SHAPES[name]), random_batch([3, 1, 70, 2, 5] * 6, order)
    expected = plain_logits(network, network.flat.weights.astype(float), network.flat.embeddings, batch)
    assert network.score(batch, True).logit == pytest.approx(expected, abs=2e-4)


def test_two_threads_score_as_one_does():
    network, batch = random_network(SHAPES["gru"]), random_batch([4] * (2 * THREAD_ROWS // 3), IN_TURN, 300)
    whole = network.fresh().score(batch, True).logit
    parts = np.split(np.arange(len(whole)), [400, 6000])
    assert (np.concatenate([network.score(batch.take(rows), True).logit for rows in parts]) == whole).all()


@pytest.mark.parametrize("order", [IN_TURN, SIDE_BY_SIDE])
@pytest.mark.parametrize("name", SHAPES)
def test_gradients_equal_finite_differences(name, order):
    network, batch = random_network(SHAPES[name]), random_batch([3, 1, 2, 4, 2, 3], order, 3)
    random, labels, rate = np.random.default_rng(2), random_labels(len(batch.x)), 0.01
    start = [network.flat.weights.astype(float), network.flat.embeddings.astype(float)]
    optimizer = learn_once(network, batch, labels, rate)
    found = optimizer.gradients.weights, (start[1] - network.flat.embeddings) / rate

    def slope(part, place):
        totals = []
        for step in (1e-6, -1e-6):
            moved = [array.copy() for array in start]
            moved[part].flat[place] += step
            totals.append(losses(labels, plain_logits(network, *moved, batch)).sum())
        return (totals[0] - totals[1]) / 2e-6

    free = np.flatnonzero(optimizer.speeds)
    layout, size = network.flat.layout[0], start[1].size
    places = [(0, place) for place in {*random.choice(free, 80), *free[free >= layout["scalars"]][:12]}]
    places += [(1, place) for place in range(0, size, 17)]
    expected = [slope(*place) for place in places]
    assert [found[part].flat[place] for part, place in places] == pytest.approx(expected, abs=3e-4)
    assert np.abs(expected).max() > 0.1
