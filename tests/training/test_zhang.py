"""The kernels against the equations of Zhang et al. (2014), written out in NumPy."""

import numpy as np
import pytest

import clickwise
from clickwise.config import Config
from clickwise.events.records import IN_TURN, KEY_FIELDS, Batch, Context
from clickwise.kernels.scalar import FEATURE_UNIT
from clickwise.models.network.descent import descend, optimizer_for
from clickwise.models.network.head import BIAS
from clickwise.models.network.layout import Shape, lay_out, parameters_of
from clickwise.models.network.sequences import link, workspace
from clickwise.models.network.stage import Network
from clickwise.training.grid_search import GRID, chosen_for
from clickwise.training.recipes import MODELS, network_settings

INPUTS, HIDDEN, STEPS, RATE = 16, 13, 3, 0.05


def matrices(network):
    """Views of U, R and V as the paper has them, and of the two biases that it adds."""
    parts = {name: parameter.view(network.flat.weights) for name, parameter in parameters_of(network.shape).items()}
    return {
        "U": parts["0.weights"][:, 0].T,
        "R": parts["0.recurrent"].T,
        "V": parts["0.readout"],
        "b": parts["0.bias"][0],
        "c": parts["scalars"][BIAS:][:1],
    }


def paper_update(weights, inputs, label):
    """y(t), and the changes after the last of `inputs`, unfolded over them all."""
    U, R, V, b, c = (weights[name].astype(np.float64) for name in "URVbc")
    h = [np.zeros(HIDDEN)]
    for i in inputs:
        h.append(np.tanh(i @ U.T + h[-1] @ R.T + b))
    y = 1 / (1 + np.exp(-(h[-1] @ V + c)))
    e_o = y - label
    e_h = e_o * V * (1 - h[-1] * h[-1])
    slopes = {"U": 0, "R": 0, "b": 0, "V": e_o * h[-1], "c": e_o}
    for t in range(len(inputs), 0, -1):
        slopes["U"] += np.outer(e_h, inputs[t - 1])
        slopes["R"] += np.outer(e_h, h[t - 1])
        slopes["b"] += e_h
        e_h = e_h @ R * (1 - h[t - 1] * h[t - 1])
    return y[0], {name: -RATE * slope for name, slope in slopes.items()}


@pytest.mark.parametrize(("counted", "l2"), [([0, 0, 1], 0), ([1, 1, 1], 0), ([1, 1, 1], 0.01)])
def test_one_update_follows_the_equations(counted, l2):
    """With the last impression alone it is the paper's update. With all three, it is the sum of theirs."""
    random, shape = np.random.default_rng(0), Shape(INPUTS, 1, (("rnn", HIDDEN),), "mixed")
    network = Network(shape, *lay_out(shape)[2:])
    network.flat.weights[network.flat.layout["scale"][0] :][:INPUTS] = 1 / FEATURE_UNIT
    for matrix in matrices(network).values():
        matrix[:] = random.uniform(-0.4, 0.4, matrix.shape)
    before = {name: matrix.copy() for name, matrix in matrices(network).items()}
    x, clicks = (random.random((STEPS, INPUTS)) * FEATURE_UNIT).astype(np.int16), np.array([1, 0, 1])
    context = np.array([(page, page, 0, IN_TURN) for page in range(STEPS)], Context)
    batch = Batch(x, context, np.ones((STEPS, len(KEY_FIELDS)), np.uint64), np.empty((STEPS, 0), np.uint32))
    updates = [paper_update(before, x[: t + 1] / FEATURE_UNIT, clicks[t]) for t in range(STEPS)]
    logits = network.fresh().score(batch, True).logit
    np.testing.assert_allclose(1 / (1 + np.exp(-logits)), [y for y, _ in updates], rtol=1e-5)

    work = workspace(network.flat, 1, STEPS)
    optimizer = optimizer_for(shape, network.flat, work)
    optimizer.schedule["rate"], optimizer.schedule["l2"] = RATE, l2
    sequences = link(network.flat, batch, np.arange(STEPS, dtype=np.int32), True)[0]
    labels = np.column_stack([clicks * counted, counted]).astype(np.float32)
    descend(network.flat, work, optimizer, sequences, batch, labels, 0, STEPS)

    for name, after in matrices(network).items():
        expected = sum(count * changes[name] for count, (_, changes) in zip(counted, updates, strict=True))
        expected = expected - RATE * l2 * STEPS * before[name] * (name in "URV")
        assert np.abs(expected).max() > 1e-3
        np.testing.assert_allclose(after - before[name], expected, atol=2e-6, err_msg=name)


def test_the_presets_are_the_papers(early_log, later_log):
    models = [clickwise.train(early_log, model=f"zhang-{name}") for name in ("lr", "nn", "rnn")]
    assert [model.stage.shape.layers for model in models] == [(("linear", 1),), (("tanh", 13),), (("rnn", 13),)]
    for model in models:
        settings, layout = network_settings(MODELS[model.name].recipe, Config().network), model.layout
        assert (settings.optimizer, settings.unfold, model.stage.shape.epochs) == ("sgd", 3, 3)
        assert set(chosen_for(model.stage)) == {"rate", "l2"} and 1e-6 in GRID["l2"]
        assert layout == models[0].layout and layout.token_fields == ("ad", "user", "query")
        assert [feature.name for feature in layout.features] == [
            "Bm25",
            "History",
        ] and model.stage.shape.position == "mixed"
        # Nothing shared learns at test, so an anonymous row's score does not depend on what came before it.
        anonymous = later_log["user"].is_null().to_numpy()
        assert np.array_equal(model.predict(later_log)[anonymous], model.predict(later_log, frozen=True)[anonymous])
