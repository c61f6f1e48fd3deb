"""Stand-ins for the parts of a fold and a scorer whose state is keyed, and lives in the workers' shares.

All else stays as it is on one machine: the timeline, the online learners and the calibrator are sequential.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import ray

from clickwise.distributed.counters import replay_notes, share_of
from clickwise.events.records import LEARN, SCORE, Batch, Rows
from clickwise.features.counters import Counters
from clickwise.features.history import History
from clickwise.features.pipeline import Fold, State
from clickwise.kernels.scalar import mix
from clickwise.models.stage import Scores
from clickwise.models.stream import Scorer

TABLE = ("entries", "payload")


def split_state(state: State, shares: int) -> list[State]:
    """The state of a keyed part, with only each share's entries in its table."""
    owners = share_of.py_func(state["entries"]["key"], shares)
    return [state | {name: state[name][owners == share] for name in TABLE} for share in range(shares)]


class DistributedPart:
    def __init__(self, name: str, part: Any, shares: Sequence[Any], now: int) -> None:
        self.name, self.part, self.shares = name, part, shares
        state = part.state(now)
        pieces = zip(shares, split_state(state, len(shares)), strict=True)
        ray.get([share.restore.remote(self.name, piece) for share, piece in pieces])
        part.restore(state | {name: state[name][:0] for name in TABLE})

    def reserve(self, steps: np.ndarray) -> None:
        """Each share makes its own room."""

    def state(self, now: int) -> State:
        tables = ray.get([share.state.remote(self.name, now) for share in self.shares])
        return self.part.state(now) | {name: np.concatenate([table[name] for table in tables]) for name in TABLE}

    def _ask_all(self, method: str, rows: Rows, steps: np.ndarray) -> list[Any]:
        """Send the ids of just the rows that the steps are about, and the steps, renumbered in place to match."""
        if not len(steps):
            return []
        places = steps["row"] - (first := steps["row"].min())
        wanted = np.bincount(places) > 0
        steps["row"] = (np.cumsum(wanted) - 1)[places]
        arguments = ray.put(rows.ids.take(first + np.flatnonzero(wanted), axis=0)), ray.put(steps)
        return ray.get([getattr(share, method).remote(self.name, *arguments) for share in self.shares])


class DistributedCounters(DistributedPart):
    def run(self, rows: Rows, steps: np.ndarray, x: np.ndarray) -> None:
        steps = steps.compress((steps["kind"] == SCORE) | (steps["kind"] == LEARN))
        if answers := self._ask_all("count_keys", rows, steps):
            for cells, _ in answers:
                cells.write(x)
            replay_notes(self.part, [notes for _, notes in answers], steps, x)


class DistributedHistory(DistributedPart):
    def run(self, rows: Rows, steps: np.ndarray, x: np.ndarray) -> None:
        for cells in self._ask_all("follow_users", rows, steps.compress(steps["kind"] != LEARN)):
            cells.write(x)


class DistributedStage:
    """Each row is scored by the share that owns its sequence."""

    def __init__(self, scorer: Scorer, shares: Sequence[Any], now: int) -> None:
        owners = {int(network.flat.layout["owner"][0]) for network in scorer.networks} or {0}
        # One sequence for the whole system cannot be cut, nor can sequences of two kinds.
        self.owner = max(owners)
        self.shares = shares if len(owners) == 1 and self.owner >= 0 else shares[:1]
        states = [split_state(network.states.state(now), len(self.shares)) for network in scorer.networks]
        stage = ray.put(scorer.stage.pack())
        ray.get([share.take_stage.remote(stage, own) for share, *own in zip(self.shares, *states, strict=True)])

    def score(self, batch: Batch, advance: bool) -> Scores:
        ids, pages = batch.keys[:, self.owner], batch.context["page"].astype(np.uint64)
        owners = share_of.py_func(np.where(ids != 0, ids, mix.py_func(pages, pages)), len(self.shares))
        places = [np.flatnonzero(owners == index) for index in range(len(self.shares))]
        asked = [(share, rows) for share, rows in zip(self.shares, places, strict=True) if len(rows)]
        answers = ray.get([share.score.remote(batch.take(rows), advance) for share, rows in asked])
        scores = np.empty((len(Scores._fields), len(ids)), np.float32)
        for (_, rows), answer in zip(asked, answers, strict=True):
            scores[:, rows] = answer
        return Scores(*scores)


def distribute_fold(fold: Fold, shares: Sequence[Any]) -> None:
    parts: dict[str, Any] = fold.parts
    for name, part in parts.items():
        if stand_in := {Counters: DistributedCounters, History: DistributedHistory}.get(type(part)):
            parts[name] = stand_in(name, part, shares, fold.timeline.now)


def distribute_scorer(scorer: Scorer, shares: Sequence[Any], now: int) -> None:
    scorer.stage, scorer.networks = DistributedStage(scorer, shares, now), []  # type: ignore[assignment]
