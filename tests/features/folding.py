"""Folding small logs, for tests to compare with plain references."""

import numpy as np
import polars as pl
from msgspec.structs import replace

from clickwise.events.allowances import Limits
from clickwise.features.config import FeatureConfig
from clickwise.features.design import design
from clickwise.features.pipeline import Fold, replay
from clickwise.io.reader import open_log
from clickwise.kernels.scalar import FEATURE_UNIT
from clickwise.schema.config import LogConfig

NO_LIMITS = Limits(row=1e9, clicks=1e9, user_impressions=1e9, user_clicks=1e9, pair_impressions=1e9, pair_clicks=1e9)
START = 1_770_000_000


def random_log(rows=1500, seed=0):
    """One ad a page, some seconds to some hours apart."""
    random = np.random.default_rng(seed)
    ads, position = random.zipf(1.5, rows) % 60, random.integers(1, 4, rows)
    click = random.random(rows) < (0.2 + 0.1 * (ads % 5)) / position
    return pl.DataFrame(
        {
            "time": START + np.cumsum(np.ceil(random.lognormal(5, 1.5, rows).clip(max=50_000)).astype(int)),
            "user": random.integers(25, size=rows),
            "ad": ads,
            "position": position,
            "click": click,
            "dwell": np.where(click, random.integers(1, 200, rows), np.nan),
        }
    )


def folded(frame, feature_set="standard", log_config=None, changes=None, **settings):
    """A frame of the features, and the fold. The log must be in time order. No user is discounted.

    `changes` replace parts of the layout.
    """
    with open_log(frame, log_config or LogConfig(), every_row=True) as log:
        fold = Fold(replace(design(log, FeatureConfig(**settings), feature_set), limits=NO_LIMITS, **changes or {}))
        x = np.concatenate([part.batch.x for _, part in replay(fold, log.chunks(100))])
    names = fold.layout.names
    return pl.DataFrame(x[:, : len(names)] / FEATURE_UNIT, schema=names), fold


class Priors:
    """Each position's usual click rate, where no page is randomised."""

    def __init__(self, examination):
        self.counts, self.examination = np.zeros((4, 2)), np.array([0, *examination])

    @property
    def overall(self):
        clicks, shown = self.counts.sum(axis=0)
        return (clicks + 0.5) / (shown + 5)

    def __getitem__(self, position):
        if self.examination.any():
            clicks, shown = self.counts.T
            return self.examination[position] * (clicks.sum() + 0.5) / (shown @ self.examination + 5)
        clicks, shown = self.counts[position]
        return (clicks + 2) / (shown + 2 / self.overall)


def happenings(frame, examination=(), window=600):
    """("score", row, priors) and ("learn", row, priors) in the order of the rules of time.

    A row gains `prior`, its position's rate when it was shown, and `now`. Rows of `frame` have no dwell.
    """
    priors, waiting = Priors(examination), []
    for row in frame.iter_rows(named=True):
        row |= {"prior": priors[row["position"]], "now": row["time"]}
        yield "score", row, priors
        waiting.append(row)
        while waiting[0]["time"] + window <= row["time"]:
            closed = waiting.pop(0)
            priors.counts[closed["position"]] += closed["click"], 1
            yield "learn", closed | {"now": row["time"]}, priors
