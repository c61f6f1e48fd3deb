"""Stand-ins for the parts of a fold and a scorer whose state is keyed, and lives in the workers' shards.

All else stays as it is on one machine: the timeline, the online learners and the calibrator are sequential.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import ray

from clickwise.distributed.counters import replay_notes, shard_of
from clickwise.distributed.shards import is_distributed
from clickwise.events.records import LEARN, SCORE, Batch
from clickwise.features.coec import Coec, Counters
from clickwise.features.feature import Chunk, Feature, Signals
from clickwise.features.pipeline import Fold
from clickwise.kernels.scalar import mix
from clickwise.models.stage import Scores
from clickwise.models.stream import Scorer
from clickwise.state.stores import State
from clickwise.state.table import HashTable

TABLE = ("entries", "payload")


def split_state(state: State, shards: int) -> list[State]:
    """The state of a table, with only each shard's entries."""
    owners = shard_of.py_func(state["entries"]["key"], shards)
    return [state | {name: state[name][owners == shard] for name in TABLE} for shard in range(shards)]


class DistributedTable:
    def __init__(self, place: tuple[str, str], state: State, shards: Sequence[Any]) -> None:
        self.place, self.shards = place, shards
        pieces = zip(shards, split_state(state, len(shards)), strict=True)
        ray.get([shard.restore.remote(*place, piece) for shard, piece in pieces])

    def state(self, now: int) -> State:
        tables = ray.get([shard.state.remote(*self.place, now) for shard in self.shards])
        return tables[0] | {name: np.concatenate([table[name] for table in tables]) for name in TABLE}


def _run(feature: Feature, counters: Counters | None, shards: Sequence[Any], chunk: Chunk, _: Signals) -> None:
    """Send the ids of just the rows that the steps are about, and the steps, renumbered to match."""
    steps = chunk.steps.compress(np.isin(chunk.steps["kind"], (SCORE, LEARN))) if counters else chunk.steps.copy()
    if not len(steps):
        return
    places = steps["row"] - (first := steps["row"].min())
    wanted = np.bincount(places) > 0
    steps["row"] = (np.cumsum(wanted) - 1)[places]
    arguments = feature, ray.put(chunk.rows.ids.take(first + np.flatnonzero(wanted), axis=0)), ray.put(steps)
    answers = ray.get([(shard.count_keys if counters else shard.follow_users).remote(*arguments) for shard in shards])
    for answer in answers:
        (answer[0] if counters else answer).write(chunk.x)
    if counters:
        replay_notes(counters, [notes for _, notes in answers], steps, chunk.x)


class DistributedStage:
    """Each row is scored by the shard that owns its sequence."""

    def __init__(self, scorer: Scorer, shards: Sequence[Any], now: int) -> None:
        owners = {int(network.flat.layout["owner"][0]) for network in scorer.networks} or {0}
        # One sequence for the whole system cannot be cut, nor can sequences of two kinds.
        self.owner = max(owners)
        self.shards = shards if len(owners) == 1 and self.owner >= 0 else shards[:1]
        states = [split_state(network.states.state(now), len(self.shards)) for network in scorer.networks]
        stage = ray.put(scorer.stage.pack())
        ray.get([shard.take_stage.remote(stage, own) for shard, *own in zip(self.shards, *states, strict=True)])

    def score(self, batch: Batch, advance: bool) -> Scores:
        ids, pages = batch.keys[:, self.owner], batch.context["page"].astype(np.uint64)
        owners = shard_of.py_func(np.where(ids != 0, ids, mix.py_func(pages, pages)), len(self.shards))
        places = [np.flatnonzero(owners == index) for index in range(len(self.shards))]
        asked = [(shard, rows) for shard, rows in zip(self.shards, places, strict=True) if len(rows)]
        answers = ray.get([shard.score.remote(batch.take(rows), advance) for shard, rows in asked])
        scores = np.empty((len(Scores._fields), len(ids)), np.float32)
        for (_, rows), answer in zip(asked, answers, strict=True):
            scores[:, rows] = answer
        return Scores(*scores)


def distribute_fold(fold: Fold, shards: Sequence[Any]) -> None:
    layout = fold.layout
    for feature in filter(is_distributed, layout.features):
        stores = fold.stores[feature.name]
        for name, table in stores.items():
            if isinstance(table, HashTable):
                stores[name] = DistributedTable((feature.name, name), table.state(fold.timeline.now), shards)
        counters = feature.arrays(layout, layout.columns_of(feature), stores) if isinstance(feature, Coec) else None
        fold.runs[feature.name] = partial(_run, feature, counters, shards)


def distribute_scorer(scorer: Scorer, shards: Sequence[Any], now: int) -> None:
    scorer.stage, scorer.networks = DistributedStage(scorer, shards, now), []  # type: ignore[assignment]
