"""From a feature cache to the examples that fit in memory, and the few that a model keeps for its next update."""

from dataclasses import replace
from typing import Any

import numpy as np

from clickwise.events.records import Batch
from clickwise.features.feature import Trait
from clickwise.kernels import record
from clickwise.kernels.scalar import uniforms
from clickwise.models.stage import CLICKS, IMPRESSIONS
from clickwise.state.communicator import joined
from clickwise.training.examples import HIDE_DWELL, KEEP, SAMPLE, Examples, owners
from clickwise.training.feature_cache import FeatureCache, row_bytes
from clickwise.training.spans import Spans

WEEK_SECONDS = 7 * 86_400
# So that a client that sends no dwell is still scored well.
SHARE_WITHOUT_DWELL = 0.1
KEPT_ROWS = 100_000
# However small the budget. They take less than the interpreter does, and fewer would cost much of the quality.
MIN_ROWS = 100_000


def _is_drawn(batch: Batch, share: float, seed: int) -> np.ndarray:
    """Rows are drawn by the user's week, so that sequences stay whole and no robot fills the sample."""
    weeks = (batch.context["now"] // WEEK_SECONDS).astype(np.uint64)
    return uniforms(owners(batch) + (weeks << np.uint64(40)), seed) < share


def gather(
    cache: FeatureCache, spans: Spans, memory: int, seed: int, negative_rate: float, kept: Any = None
) -> Examples:
    """The feature cache's rows, or as many as fit in `memory`, after those that an earlier model `kept`."""
    layout, communicator = cache.layout, cache.communicator
    room = min(cache.credited, max(memory // row_bytes(layout), communicator.share(MIN_ROWS)))
    share, offered = 1 if room == cache.credited else 0.97 * room / cache.credited, 0
    batch, labels, places, size = None, np.empty((0, 2), np.float32), np.empty(0, np.int64), 0
    for chunk in cache:
        part, credits = chunk.folded.batch, chunk.facts["credit"].to_numpy()
        rows = np.flatnonzero(credits)
        offered += len(rows)
        if batch is None:
            size = len(kept["labels"]) if kept else 0
            batch = Batch(*(np.empty((size + room, *array.shape[1:]), array.dtype) for array in part))
            labels, places = np.empty((size + room, 2), np.float32), np.full(size + room, -1)
            for name, array in (batch._asdict() | {"labels": labels}).items() if kept else ():
                array[:size] = kept[name].view(array.dtype)
        if share < 1:  # Where the draw is lumpy, each chunk still keeps to its part of the room.
            allowed = len(labels) - room + room * offered // cache.credited - size
            drawn = rows[_is_drawn(part, share, seed + SAMPLE)[rows]][:allowed]
            rows = drawn if 2 * len(drawn) > share * len(rows) else rows[: int(share * len(rows))][:allowed]
        stop = size + len(rows)
        for array, new in zip(batch, part, strict=True):  # Only with "clip" does it write straight to `out`.
            record.whole(new).take(rows, axis=0, out=record.whole(array)[size:stop], mode="clip")
        for column, name in (CLICKS, "click"), (IMPRESSIONS, "impressions"):
            labels[size:stop, column] = chunk.facts[name].to_numpy()[rows] * credits[rows]
        places[size:stop], size = chunk.first + rows, stop
    assert batch is not None
    batch, labels, places = Batch(*(array[:size] for array in batch)), labels[:size], places[:size]
    shown = labels[places >= 0, IMPRESSIONS]
    if (totals := communicator.total(np.array([shown.sum(dtype=np.float64), len(shown)])))[0]:
        labels[places >= 0] /= np.float32(totals[0] / totals[1])
    hidden = np.flatnonzero(uniforms(owners(batch), seed + HIDE_DWELL) < SHARE_WITHOUT_DWELL)
    batch.x[hidden[:, None], layout.columns_with(Trait.DWELL)] = 0
    train = places < spans.validation
    validation = ~train & (places < spans.test)
    return Examples(
        layout, cache.priors, batch, labels, train, validation, ~train, seed, negative_rate, communicator=communicator
    )


def whole(data: Examples) -> Examples:
    """The same examples, all to learn from."""
    return replace(data, train=np.ones_like(data.train), validation=np.zeros_like(data.train), name="whole")


def keep(data: Examples) -> dict[str, np.ndarray]:
    """Some users' rows from the last two weeks: of all shards on the first, and none on the others."""
    now, most = data.batch.context["now"], data.communicator.share(KEPT_ROWS)
    recent = np.arange(np.searchsorted(now, now[-1] - 2 * WEEK_SECONDS), len(now))
    draws = uniforms(owners(data.batch)[recent], data.seed + KEEP)
    rows = recent[draws < max(most / len(recent), draws.min() + 1e-9)][-most:]
    own = data.batch.take(rows)._asdict() | {"labels": data.labels[rows]}
    own["context"]["page"] = own["context"]["page"] * data.communicator.size + data.communicator.rank
    if not (shards := data.communicator.collect(own)):
        return {}
    kept = {name: joined([shard[name] for shard in shards]) for name in own}
    order = np.argsort(kept["context"]["now"], kind="stable")
    return {name: array.take(order, axis=0) for name, array in kept.items()}
