"""Finding the clicks that a model's traffic guard discounts, so that their charges can be taken back."""

import numpy as np

from clickwise.events.timeline import Timeline
from clickwise.io.label_join import keys_of

# A click is invalid if the guard leaves it less than this share of its weight.
MIN_CREDIT = 0.5


class InvalidClicks:
    """The guard may lower a row's credit for up to a day after the click, so clicked rows are watched that long."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline, self._ad, self._discounted = timeline, timeline.layout.field_or_none("ad"), -1.0
        self._rows = np.flatnonzero(timeline.buffer.rows.facts["clicks"]) + timeline.buffer.span["base"]
        self._fresh: list[np.ndarray] = []

    def watch(self, rows: np.ndarray) -> None:
        if len(rows):
            self._fresh.append(rows)

    def take(self) -> list[int]:
        """The keys of those that have been found since the last call."""
        discounted, buffer = self._timeline.guard.discounted["clicks"], self._timeline.buffer
        if discounted == self._discounted and len(self._fresh) < 1000:
            return []
        rows = np.concatenate([self._rows, *self._fresh]) - buffer.span["base"]
        rows, self._discounted, self._fresh = rows[rows >= 0], discounted, []
        is_invalid = buffer.held.facts["credit"][rows] < MIN_CREDIT
        self._rows, found = rows[~is_invalid] + buffer.span["base"], rows[is_invalid]
        ads = buffer.held.ids[found, self._ad] if self._ad >= 0 else np.zeros(len(found), np.uint64)
        return keys_of(buffer.held.facts["page"][found], ads).tolist()
