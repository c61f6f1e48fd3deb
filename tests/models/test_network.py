"""The network kernel against a row-by-row reference in float64, and its gradient against finite differences."""

import numpy as np
import pytest
from scipy.special import expit, logit

from clickwise.events.records import IN_TURN, KEY_FIELDS, SIDE_BY_SIDE, Batch, Context
from clickwise.kernels.scalar import FEATURE_UNIT
from clickwise.models.network.backward import descend, learning
from clickwise.models.network.parameters import Shape, wire
from clickwise.models.network.sequences import link, workspace
from clickwise.models.network.stage import PARALLEL_ROWS, Network
from clickwise.training.examples import losses
from clickwise.training.init import freedoms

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
    network, random = Network(shape, *wire(shape)[2:]), np.random.default_rng(0)
    head, weights = network.net.head[0], network.net.weights
    weights[:] = random.uniform(-0.4, 0.4, len(weights)) * (freedoms(network)[0] > 0)
    weights[head["scale"] :][:FEATURES], weights[head["shift"] :][:FEATURES] = 1 / FEATURE_UNIT, -0.2
    weights[head["prior"] :][:SLOTS] = 0, -0.5, -1
    network.net.embeddings[:] = random.uniform(-0.4, 0.4, network.net.embeddings.shape)
    return network


def random_batch(sizes, order, users=4):
    random, page = np.random.default_rng(1), np.repeat(np.arange(len(sizes)), sizes)
    shown = np.zeros(len(page), Context)
    shown["page"], shown["slot"], shown["order"] = page, random.integers(SLOTS, size=len(page)), order
    keys = np.repeat(random.integers(users, size=(len(sizes), len(KEY_FIELDS)), dtype="u8"), sizes, axis=0)
    x = random.integers(-FEATURE_UNIT, FEATURE_UNIT, (len(page), FEATURES), "i2")
    return Batch(x, shown, keys, random.integers(20, size=(len(page), 2), dtype="u4"))


def plain_row(network, w, embeddings, batch, row, state):
    """The row's logit, and each layer's output."""
    head, shape, slot = network.net.head[0], network.shape, batch.context["slot"][row]
    value = x = batch.x[row] / FEATURE_UNIT - 0.2
    outputs = []
    for depth, (layer, (kind, _)) in enumerate(zip(network.net.layers, shape.layers, strict=True)):
        size, fan = layer["size"], layer["fan"]
        sums = value @ w[layer["weights"] :][: len(value) * fan].reshape(-1, fan) + w[layer["bias"] :][:fan]
        if depth == 0 and shape.position == "mixed":
            sums += w[head["slot_inputs"] + slot * fan :][:fan]
        if depth == 0 and len(embeddings):
            sums += sum(embeddings[token % len(embeddings)] for token in batch.tokens[row] if token)
        old = state[depth] if state else np.zeros(size)
        echo = old @ w[layer["recurrent"] :][: size * fan].reshape(size, fan) if kind in ("rnn", "gru") else 0
        if kind == "gru":
            (r, z, n), (hr, hz, hn) = np.split(sums, 3), np.split(echo + w[layer["recurrent_bias"] :][:fan], 3)
            value = expit(z + hz) * old + (1 - expit(z + hz)) * np.tanh(n + expit(r + hr) * hn)
        else:
            value = ACTIVATIONS[kind](sums + echo)
        outputs.append(value)
    bias, skip, gain = w[head["scalars"] :][:3]
    score = bias + np.concatenate(outputs) @ w[head["readout"] :][: head["outputs_size"]]
    if shape.skip_column >= 0:
        score += skip * batch.x[row, shape.skip_column] / FEATURE_UNIT + x @ w[head["direct"] :][:FEATURES]
    p = expit(score + w[head["offset"] + slot] + gain * w[head["prior"] + slot])
    return logit(p * expit(w[head["reach"] + slot]) if shape.position == "multiplied" else p), outputs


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
    expected = plain_logits(network, network.net.weights.astype(float), network.net.embeddings, batch)
    assert network.score(batch, True).logit == pytest.approx(expected, abs=2e-4)


def test_two_threads_score_as_one_does():
    network, batch = random_network(SHAPES["gru"]), random_batch([4] * (PARALLEL_ROWS // 3), IN_TURN, 300)
    whole = network.fresh().score(batch, True).logit
    parts = np.split(np.arange(len(whole)), [400, 6000])
    assert (np.concatenate([network.score(batch.take(rows), True).logit for rows in parts]) == whole).all()


@pytest.mark.parametrize("order", [IN_TURN, SIDE_BY_SIDE])
@pytest.mark.parametrize("name", SHAPES)
def test_gradients_equal_finite_differences(name, order):
    network, batch = random_network(SHAPES[name]), random_batch([3, 1, 2, 4, 2, 3], order, 3)
    random, rows, rate = np.random.default_rng(2), len(batch.x), 0.01
    labels = np.column_stack([random.random(rows) < 0.4, np.ones(rows)]).astype("f4")
    start = [network.net.weights.astype(float), network.net.embeddings.astype(float)]
    work, states = workspace(network.net, 8, rows), network.states
    learner = learning(network.net, work.tape, *freedoms(network))
    learner.schedule["embedding_rate"] = rate
    sequences = link(network.net, batch, np.arange(rows, dtype="i4"), True, states.entries[:0])[0]
    descend(network.net, work, learner, sequences, batch, labels, states.entries, states.payload, 0, rows)
    found = learner.gradient, (start[1] - network.net.embeddings) / rate

    def slope(part, place):
        totals = []
        for step in (1e-6, -1e-6):
            moved = [array.copy() for array in start]
            moved[part].flat[place] += step
            totals.append(losses(labels, plain_logits(network, *moved, batch)).sum())
        return (totals[0] - totals[1]) / 2e-6

    free = np.flatnonzero(learner.speeds)
    head, size = network.net.head[0], start[1].size
    places = [(0, place) for place in {*random.choice(free, 80), *free[free >= head["scalars"]][:12]}]
    places += [(1, place) for place in range(0, size, 17)]
    expected = [slope(*place) for place in places]
    assert [found[part].flat[place] for part, place in places] == pytest.approx(expected, abs=3e-4)
    assert np.abs(expected).max() > 0.1
