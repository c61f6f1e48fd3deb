"""The suite that `test_bounds.py` runs, in a process where an index out of range raises."""

import numpy as np
import polars as pl
import pytest

import clickwise
from clickwise.kernels.jit import inlined, kernel
from clickwise.serving import Engine
from tests.serving.traffic import events_of, whole_pages
from tests.training.shop import Shop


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


def test_conversions_and_controls():
    log = Shop(0, ads=20, users=200).log(3000, 40)
    model = clickwise.train(log[:2000], model="lr")
    assert (model.predict(log[2000:], output="pconversion") > 0).all()
    ads = pl.DataFrame({"ad": ["a1", "a2"], "keyword": "boots", "bid": 1, "country": "DE", "negatives": [None, "red"]})
    with Engine(model, ads=ads) as engine:
        for own in None, [{"ad": "a1"}, {"ad": "a2"}, {"ad": "new", "bid": 0.1}]:
            page = engine.auction({"user": "u", "query": "red boots", "country": "de", "ads": own, "reserve": 0.05})
            assert page["ads"][0]["ad"] == "a1"
            outcomes = [{"type": kind, "page": page["page"], "ad": "a1"} for kind in ("conversion", "click")]
            engine.events([page, *outcomes])
        assert engine.spend(ad="a1")["rows"][-1]["conversions"] > 0
