"""Which pages a saved state holds already, so that neither a log nor a journal folds them again."""

import numpy as np
import polars as pl

from clickwise.events.encoder import encode_frame
from clickwise.events.records import Rows
from clickwise.events.timeline import Timeline
from clickwise.io.label_join import DONE, UNHEARD, Impression, LabelJoin, keys_of
from clickwise.kernels.scalar import mix, u64
from clickwise.schema.events import CLICK, DWELL, is_folded


class CutOff:
    """Where a timeline stands now: its time, and the pages that time alone cannot place."""

    def __init__(self, timeline: Timeline) -> None:
        self.time, self._encoder, facts = timeline.clock["time"], timeline.encoder, timeline.buffer.rows.facts
        unplaced = facts["time"] == self.time if timeline.layout.timed else facts["page"] != 0
        self.pages = np.unique(_fingerprints(timeline.buffer.rows, np.flatnonzero(unplaced)))

    def holds(self, pages: np.ndarray) -> np.ndarray:
        return self.pages.searchsorted(pages, "right") > self.pages.searchsorted(pages)

    def has_folded(self, frame: pl.DataFrame) -> np.ndarray:
        """For each row of a log with times."""
        times = frame["time"].to_numpy()
        is_held, ties = np.zeros(len(frame), bool), np.flatnonzero(times == self.time)
        if len(ties):
            is_held[ties] = self.holds(_fingerprints(encode_frame(self._encoder, frame[ties]), np.arange(len(ties))))
        return is_folded.py_func(times, self.time, is_held)


def _fingerprints(rows: Rows, which: np.ndarray) -> np.ndarray:
    """A page is known by its id, as the label join knows it, and without one by its fields."""
    prints = pages = rows.facts["page"][which]
    for column in rows.ids[which].T:
        prints = mix.py_func(prints, column)
    return np.where(pages != 0, pages, prints)


def hand_over(timeline: Timeline, label_join: LabelJoin) -> None:
    """Let a label join go on from the rows that came from a log. The fold itself sees to the events it owes."""
    held, base, time, owed = timeline.buffer.rows, timeline.buffer.span["base"], timeline.clock["time"], timeline.owed
    named, fields = np.flatnonzero(held.facts["page"]), timeline.layout.fields
    facts, rows = held.facts[named], np.zeros(len(named), Impression)
    ads = held.ids[named, fields.index("ad")] if "ad" in fields else np.zeros(len(named), u64)
    rows["key"], rows["row"], rows["impressions"] = keys_of(facts["page"], ads), base + named, facts["impressions"]
    rows["stamp"] = facts["clock"] + time - timeline.clock["elapsed"]
    for name, kind, had in (("clicked", CLICK, facts["clicks"]), ("returned", DWELL, facts["returned"])):
        rows[name] = np.where((had > 0) | np.isin(rows["row"], owed["row"][owed["kind"] == kind]), DONE, UNHEARD)
    label_join.adopt(time, base + len(held.facts), facts["page"].copy(), rows)
