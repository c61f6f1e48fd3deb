"""The suite that `test_bounds.py` runs, in a process where an index out of range raises."""

import numpy as np
import pytest

import clickwise
from clickwise.kernels.jit import inlined, kernel
from clickwise.serving import Engine
from tests.serving.traffic import events_of, whole_pages


@inlined
def element(values, index):
    return values[index]


@kernel
def past_the_end(values):
    return element(values, len(values))


@pytest.fixture(scope="module")
def trained(early_log):
    return clickwise.train(whole_pages(early_log, 8000), model="gru+gbdt")


def test_an_index_out_of_range_raises():
    with pytest.raises(IndexError):
        past_the_end(np.zeros(8)[:4])


@pytest.mark.parametrize("options", [{}, {"frozen": True, "position": "ML-1"}])
def test_training_and_prediction(trained, later_log, options):
    pclick = trained.predict(whole_pages(later_log, 2000), **options)
    assert ((pclick > 0) & (pclick < 1)).all()


def test_serving(trained, later_log):
    request = {"user": str(later_log["user"][0]), "query": "boots", "ads": [{"ad": "a1"}, {"ad": "a2"}]}
    with Engine(trained) as engine:
        before = engine.predict(request)["pclick"]
        engine.events(events_of(whole_pages(later_log, 2000)))
        assert engine.predict(request)["pclick"] != before
