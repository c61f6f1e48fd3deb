"""The rows that stages are fitted on, held in memory in time order."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from clickwise.events.records import KEY_FIELDS, Batch
from clickwise.features.layout import Layout
from clickwise.kernels.scalar import uniforms
from clickwise.models.stage import CLICKS, IMPRESSIONS
from clickwise.schema import targets
from clickwise.state.communicator import ALONE, Communicator

# Seeds for the draws that must not line up with each other.
SAMPLE, HIDE_DWELL, NEGATIVES, HALVES, KEEP, PROBE = (2**32 * n for n in range(1, 7))


def owners(batch: Batch) -> np.ndarray:
    """What rows are drawn together by: the user, or the page where there is none."""
    users = batch.keys[:, KEY_FIELDS.index("user")]
    return np.where(users != 0, users, batch.context["page"].astype(np.uint64))


@dataclass(frozen=True)
class Examples:
    layout: Layout
    priors: np.ndarray  # Each slot's usual click rate.
    batch: Batch
    labels: np.ndarray  # float32 [row, (clicks, impressions)], scaled to one impression a row on average
    train: np.ndarray  # Masks: the rows to learn from,
    validation: np.ndarray  # those to stop early and to compare models by, which may be none,
    fresh: np.ndarray  # and those that an earlier model, if there is one, has not learned from.
    seed: int = 0
    negative_rate: float = 1.0
    pace: float = 1.0  # The share of their usual rate that networks learn at.
    coverage: float = 1.0  # In an update: these rows over all that the model has met.
    name: str = "fit"  # Examples with one name are the same.
    communicator: Communicator = ALONE  # Other shards have other users' examples.

    @property
    def slots(self) -> np.ndarray:
        return self.batch.context["slot"]

    def count(self, mask: np.ndarray | None = None) -> int:
        """Of all shards' rows, or of those in their masks."""
        return self.communicator.total(len(self.labels) if mask is None else int(np.count_nonzero(mask)))

    def last(self, mask: np.ndarray, count: int) -> np.ndarray:
        """This shard's share of the last so many rows of a mask."""
        return np.flatnonzero(mask)[-self.communicator.share(count) :]

    def halves(self) -> list[tuple[Self, np.ndarray]]:
        """Examples that learn from half of the users, each with the rows that it leaves out."""
        first = uniforms(owners(self.batch), self.seed + HALVES) < 0.5
        return [
            (replace(self, train=self.train & ~out, name=f"{self.name}/{index}"), self.train & out)
            for index, out in enumerate((first, ~first))
        ]

    def thinned(self, rate: float) -> tuple[np.ndarray, float]:
        """Labels with only this share of the non-clicks, and the shift in log odds that the thinning causes.

        Learners add the shift to their logit while they train, and never store it: that is the one correction.
        """
        if rate == 1:
            return self.labels, 0.0
        clicks, impressions = self.labels.T
        kept = uniforms(np.arange(len(clicks)), self.seed + NEGATIVES) < rate
        skips = (impressions - clicks) * np.where(clicks > 0, np.float32(rate), kept)
        return np.column_stack([clicks, clicks + skips]), -float(np.log(rate))


def losses(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Each row's log loss."""
    return targets.CLICKS.loss(labels[:, CLICKS], labels[:, IMPRESSIONS], logits)
