import numpy as np
import polars as pl
import pytest

from clickwise.evaluation.scored import Scored
from clickwise.schema.roles import DAY, SIDEBAR


@pytest.fixture
def make_scored():
    """Pages of three ads. `good` knows the truth, and `poor` does not know how keen each user is."""

    def make(users=2000, pages_each=4, seed=0):
        rng = np.random.default_rng(seed)
        row = np.arange(users * pages_each * 3)
        page, slot = np.divmod(row, 3)
        user = page % users
        poor = rng.uniform(0.1, 0.4, len(row)) / (1 + slot)
        good = poor * rng.uniform(0.1, 1.9, users)[user]
        rows = pl.DataFrame(
            {
                "click": (rng.random(len(row)) < good).astype(np.float32),
                "impressions": np.ones(len(row), np.float32),
                "user": (user + 1).astype(np.uint64),
                "page": page,
                "position": np.array([1, 2, SIDEBAR + 1], np.int32)[slot],
                "top": slot == 0,
                "new_user": page < users,
                "time": page * 3 * DAY // (users * pages_each),
            }
        )
        return Scored(rows, {"good": good, "poor": poor})

    return make
