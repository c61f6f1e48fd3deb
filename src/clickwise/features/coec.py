"""Counters: how each key, and each crossed key, has done over a long and a real-time horizon.

COEC = (clicks + 2 x prior) / (expected clicks + 2), as in Ling 2017, equation 2. An impression's expected clicks are
its position's usual click rate. All counts decay.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np

from clickwise.events.layout import RowLayout
from clickwise.events.records import LEARN, SCORE, Step
from clickwise.features.feature import Bind, Chunk, Columns, Feature, Output, Survey, Trait, column_records, write
from clickwise.features.keyed import BLOCK, Key, KeySpec, Lookup, crosses, fetch_block, lookup_of
from clickwise.kernels.jit import fixed_kernel, inlined
from clickwise.kernels.record import Record, f4, f8, i4, u8
from clickwise.kernels.scalar import decay, f32, log2, u64
from clickwise.state.stores import Array, Stores
from clickwise.state.sums import Sums
from clickwise.state.table import HashTable, Places, claim, find

LONG_HALF_LIFE, RECENT_HALF_LIFE = 14 * 86_400, 6 * 3_600
# In decayed impressions: a key is forgotten under the first, and in the garbage group under the second.
FORGOTTEN, RARE = 0.5, 2.5
# Past this many impressions a key forgets faster, so that adding one more still changes a 32-bit float.
MAX_COUNT = 2.0**20
# How many clicks of evidence weigh as much as the rate that smoothing leans on.
SMOOTHING = 2.0
# From so many impressions on, a key is judged by its clicks alone, and not by where it was shown.
PROVEN = 250.0


class Counts(Record):
    key: u8
    stamp: i4
    impressions: f4
    clicks: f4
    expected: f4
    recent_clicks: f4
    recent_expected: f4


SUMS = Sums(
    dict.fromkeys(("impressions", "clicks", "expected"), LONG_HALF_LIFE)
    | dict.fromkeys(("recent_clicks", "recent_expected"), RECENT_HALF_LIFE),
    floor=0,
    forgotten=("impressions", FORGOTTEN),
)


class Garbage(Record):
    """All the rare keys of one kind, together."""

    clicks: f8
    expected: f8


class Statistics(Record):
    """All but `garbage` are logarithms."""

    impressions: i4
    clicks: i4
    ctr: i4
    expected: i4
    coec: i4
    recent_clicks: i4
    recent_expected: i4
    recent_coec: i4  # Over the long COEC.
    garbage: i4
    mean_position_prior: i4  # Over the overall click rate: the last ranker's opinion, which fades with evidence.


class Counters(NamedTuple):
    lookup: Lookup
    garbage: np.ndarray  # Garbage
    columns: np.ndarray  # Statistics


@inlined
def coec(clicks: float, expected: float, prior: float) -> float:
    return (clicks + f32(SMOOTHING) * prior) / (expected + f32(SMOOTHING))


@inlined
def _aged(entry: Counts, spec: KeySpec, now: int) -> tuple[float, float]:
    """The shares of the long and the recent counts that are left: none, if the key is forgotten."""
    seconds = f32(now - entry.stamp)
    long = decay(seconds * spec.per_second)
    remembered = f32(entry.impressions * long >= f32(FORGOTTEN))
    return long * remembered, decay(seconds * f32(1 / RECENT_HALF_LIFE)) * remembered


@inlined
def is_rare(entry: Counts, spec: KeySpec, now: int) -> bool:
    return entry.impressions * _aged(entry, spec, now)[0] < f32(RARE)


@inlined
def score_key(own: Counters, kind: int, entry: Counts, step: Step, x: np.ndarray) -> None:
    spec, group, columns = own.lookup.specs[kind], own.garbage[kind], own.columns[kind]
    long, recent = _aged(entry, spec, step.now)
    impressions, clicks, expected = entry.impressions * long, entry.clicks * long, entry.expected * long
    recent_clicks, recent_expected = entry.recent_clicks * recent, entry.recent_expected * recent
    rare, row, one = is_rare(entry, spec, step.now), step.scored, f32(1)
    ratio = coec(clicks, expected, f32((group.clicks + 50) / (group.expected + 50)) if rare else one)
    write(x, row, columns.impressions, log2(one + impressions))
    write(x, row, columns.clicks, log2(one + clicks))
    write(x, row, columns.ctr, log2((clicks + f32(SMOOTHING)) / (impressions + f32(SMOOTHING) / step.prior)))
    write(x, row, columns.expected, log2(one + expected))
    write(x, row, columns.coec, log2(ratio))
    write(x, row, columns.recent_clicks, log2(one + recent_clicks))
    write(x, row, columns.recent_expected, log2(one + recent_expected))
    write(x, row, columns.recent_coec, log2(coec(recent_clicks, recent_expected, ratio) / ratio))
    write(x, row, columns.garbage, f32(rare))
    height = (expected / step.overall + f32(SMOOTHING)) / (impressions + f32(SMOOTHING))
    write(x, row, columns.mean_position_prior, log2(height) * max(one - (impressions * f32(1 / PROVEN)) ** 2, f32(0)))


@inlined
def learn_key(own: Counters, kind: int, entry: Counts, step: Step) -> None:
    long, recent = _aged(entry, own.lookup.specs[kind], step.now)
    expected = step.prior * step.impressions
    if is_rare(entry, own.lookup.specs[kind], step.now):
        own.garbage[kind].clicks += step.clicks
        own.garbage[kind].expected += expected
    if entry.impressions > f32(MAX_COUNT):
        long, recent = long * f32(0.99), recent * f32(0.99)
    entry.stamp = step.now
    # A row that is undone has decayed meanwhile.
    entry.impressions = max(entry.impressions * long + step.impressions, f32(0))
    entry.clicks = max(entry.clicks * long + step.clicks, f32(0))
    entry.expected = max(entry.expected * long + expected, f32(0))
    entry.recent_clicks = max(entry.recent_clicks * recent + step.clicks, f32(0))
    entry.recent_expected = max(entry.recent_expected * recent + expected, f32(0))


@fixed_kernel
def _run(own: Counters, table: Places, chunk: Chunk) -> None:
    for start in range(0, len(chunk.steps), BLOCK):
        block = chunk.steps[start : start + BLOCK]
        fetch_block(own.lookup, table.entries, chunk.rows.ids, block)
        for index in range(len(block)):
            step = block[index]
            for kind in range(len(own.columns) if step.kind in (SCORE, LEARN) else 0):
                key = own.lookup.keys[u64(index), u64(kind)]
                if step.kind == SCORE:
                    score_key(own, kind, table.entries[find(table.entries, key)], step, chunk.x)
                elif key != u64(0):
                    entry = claim(table, key)
                    entry.key = key
                    learn_key(own, kind, entry, step)


def _alive(entries: np.ndarray, now: int) -> np.ndarray:
    # The margin covers the rounding of `decay`.
    return entries["impressions"] * np.exp2((entries["stamp"] - now) * f32(1 / LONG_HALF_LIFE)) > 0.99 * FORGOTTEN


class Coec(Feature, frozen=True):
    keys: tuple[Key, ...]  # All of one scope.

    @classmethod
    def design(cls, survey: Survey) -> Iterator[Self]:
        def statistics(key: Key) -> list[str]:
            names = ["impressions", "coec"]  # Expected clicks would tell how high the key has been shown.
            return names + ["recent_coec", "garbage"] * (key.name == "ad" or "ad" not in survey.layout.fields)

        # History has the user's own counts, and sooner.
        return cls.of([key for key in _keys(survey) if key != ("user",)], statistics)

    @classmethod
    def of_ling(cls, survey: Survey) -> Iterator[Self]:
        long, recent = ("impressions", "clicks", "ctr", "expected", "coec"), ("clicks", "expected", "coec")
        return cls.of(_keys(survey), lambda _: (*long, *(f"recent_{name}" for name in recent), "garbage"))

    @classmethod
    def of(cls, keys: Sequence[tuple[str, ...]], statistics: Callable[[Key], Sequence[str]]) -> Iterator[Self]:
        for _, run in groupby((Key("*".join(key), key, LONG_HALF_LIFE) for key in keys), lambda key: key.scope):
            own = tuple(run)
            yield cls(own, outputs=tuple(f"{key.name}.{name}" for key in own for name in statistics(key)))

    @property
    def name(self) -> str:
        return f"{self.keys[0].name}.counters"

    def offers(self) -> Iterator[Output]:
        for key in self.keys:
            meaning = f"clicks and impressions of this {' and '.join(key.fields)}"
            for name in Statistics.fields:
                yield Output(f"{key.name}.{name}", key.name, meaning, Trait.NEW if name == "garbage" else Trait.NONE)

    def stores(self) -> Stores:
        counts = HashTable(Counts, self.keys[0].scope, _alive, grows={LEARN: len(self.keys)}, sums=SUMS)
        return Stores(counts=counts, garbage=Array(Garbage, len(self.keys)))

    def arrays(self, layout: RowLayout, columns: Columns, stores: Stores) -> Counters:
        own = column_records(columns, (key.name for key in self.keys), Statistics)
        return Counters(lookup_of(self.keys, layout), stores["garbage"].values, own)

    def start(self, layout: RowLayout, columns: Columns, stores: Stores) -> Bind:
        own = self.arrays(layout, columns, stores)
        return lambda chunk, _: _run.bound(own, stores["counts"].places, chunk)


def _keys(survey: Survey) -> list[tuple[str, ...]]:
    layout = survey.layout
    return [(field,) for field in layout.fields if field not in (*layout.knots, *survey.small, "body")] + crosses(
        survey
    )
