"""Every listed block's backward pass, against finite differences of its own forward pass."""

import numpy as np
import pytest

from clickwise.events.records import IN_TURN, SIDE_BY_SIDE
from clickwise.kernels import jit
from clickwise.models.network.blocks import BLOCKS
from clickwise.models.network.layout import Shape, parameters_of
from clickwise.training.examples import losses
from tests.models.test_network import FEATURES, SLOTS, learn_once, random_batch, random_labels, random_network

STEP, TOLERANCE = 0.004, 0.002


@pytest.mark.parametrize("order", [IN_TURN, SIDE_BY_SIDE])
@pytest.mark.parametrize("name", BLOCKS)
def test_slopes_equal_finite_differences(name, order):
    """The upper of two layers also has to send slopes down to the lower."""
    shape = Shape(FEATURES, SLOTS, ((name, 18), (name, 18)))
    network, batch = random_network(shape), random_batch([3, 1, 2, 4, 2, 3], order, 3)
    weights, labels, random = network.flat.weights, random_labels(len(batch.x)), np.random.default_rng(3)
    slopes = learn_once(network, batch, labels).gradients.weights

    def loss(place, step):
        moved = network.fresh()
        moved.flat.weights[place] += step
        return losses(labels, moved.score(batch, advance=True).logit.astype(float)).sum()

    here = loss(0, 0)
    for part, parameter in parameters_of(shape).items():
        if part[0].isdigit() and parameter.speed:
            places = parameter.view(np.arange(len(weights))).ravel()
            steepest = places[np.abs(slopes[places]).argmax()]
            assert abs(slopes[steepest]) > TOLERANCE, part
            for place in (steepest, *random.choice(places, 12)):
                # At a kink the slope is that of one side.
                low, high = sorted((loss(place, step) - here) / step for step in (-STEP, STEP))
                assert low - TOLERANCE < slopes[place] < high + TOLERANCE, part


@pytest.mark.parametrize("name", BLOCKS)
def test_the_cached_kernels_follow_a_blocks_file(name, monkeypatch):
    followed, fingerprint = set(), jit.fingerprint.__wrapped__
    monkeypatch.setattr(
        jit, "fingerprint", lambda path: "" if path in followed else followed.add(path) or fingerprint(path)
    )
    for module in ("stage", "descent"):
        followed.clear()
        fingerprint(jit.PACKAGE / f"models/network/{module}.py")
        assert BLOCKS[name].forward.py_func.__code__.co_filename in map(str, followed)
