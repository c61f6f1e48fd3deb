from array import array

import numpy as np
import pytest

from clickwise.features.hashed import CROSSED_TERMS
from clickwise.kernels.scalar import mix
from clickwise.retrieval.lift import ADS_AT_ONCE, SLOTS, WEIGHTS, Lift, Outcomes, learn_lift
from clickwise.retrieval.terms import Texts


def texts(random, count, vocabulary):
    bounds = np.append(0, random.integers(0, CROSSED_TERMS + 4, count).cumsum())
    return Texts(np.column_stack([bounds[:-1], bounds[1:]]), random.choice(vocabulary, bounds[-1]).astype(np.uint32))


@pytest.mark.parametrize("query_length", [1, 5, CROSSED_TERMS + 3])
def test_lift_equals_a_plain_reference(query_length):
    random, count = np.random.default_rng(query_length), 2 * ADS_AT_ONCE + 9
    vocabulary = np.append(random.integers(1, 2**32, 40), 7 + SLOTS * np.arange(5))  # The last five share a slot.
    ads, queries = texts(random, count, vocabulary), texts(random, count, vocabulary[::2])
    seen = Outcomes(random.integers(0, 30, count).astype(float), np.full(count, 50.0), np.full(count, 0.3))
    lift = Lift(ads, learn_lift(queries, ads, seen, None))
    query, rows = random.choice(vocabulary[::2], query_length), random.permutation(count).astype(np.int32)

    def plain(row):
        left, right = query[:CROSSED_TERMS, None], ads.terms[slice(*ads.spans[row])][:CROSSED_TERMS]
        places = (mix.py_func(mix.py_func(np.ones_like(left), left), right) >> 32) % WEIGHTS
        return np.exp(lift._learned.weights[places].sum() / np.sqrt(max(places.size, 1)))

    expected = np.array([plain(row) for row in rows])
    assert expected.std() > 0.01
    for _ in range(2):  # The second finds the first one's terms in the slots.
        lift.apply(array("Q", [term + (9 << 32) for term in query.tolist()]), rows, scores := np.full(count, 2.0))
        assert scores == pytest.approx(2 * expected, rel=1e-5)
