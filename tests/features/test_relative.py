import numpy as np
import polars as pl
import pytest

from clickwise.schema.config import LogConfig
from tests.features.folding import folded, happenings, random_log


def test_a_number_is_compared_with_its_topics_decayed_mean():
    log, random = random_log(600).drop("dwell"), np.random.default_rng(1)
    topics = random.integers(4, size=len(log))
    log = log.with_columns(
        topic=pl.Series(topics).replace(3, None),
        price=pl.Series(random.lognormal(topics, 0.3)).scatter(range(0, len(log), 7), None),
    )
    found = folded(log, log_config=LogConfig(numeric=("price",)))[0]
    scores = 0.45 * np.log2((found["price.rank"] + 0.02) / (1.02 - found["price.rank"]))
    learned, expected = [], []
    for kind, row, _ in happenings(log.with_columns(z=scores)):
        known = row["topic"] is not None and row["price"] is not None
        if kind == "learn":
            learned += [row] * known
            continue
        same = [each for each in learned if each["topic"] == row["topic"]]
        weights = np.array([0.5 ** ((row["now"] - each["now"]) / (7 * 86_400)) for each in same])
        expected.append(known * (row["z"] - weights @ [each["z"] for each in same] / (weights.sum() + 0.5)))
    assert found["price.for_topic"].to_list() == pytest.approx(expected, abs=0.03)
    assert found["price.for_topic"].std() > 0.2
