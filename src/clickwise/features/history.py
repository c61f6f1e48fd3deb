"""A user's own recency, propensity and dwell: overall, and with each ad, advertiser and topic. It moves at once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from clickwise.events.layout import RowLayout
from clickwise.events.records import CLICKED, LEARN, SCORE, SHOW, Step
from clickwise.features.coec import MAX_COUNT, coec
from clickwise.features.feature import Bind, Chunk, Columns, Feature, Output, Survey, Trait, column_records, write
from clickwise.features.keyed import BLOCK, Key, KeySpec, Lookup, fetch_keys, lookup_of
from clickwise.kernels.jit import fixed_kernel, inlined
from clickwise.kernels.record import Record, f4, i4, u8
from clickwise.kernels.scalar import decay, f32, log2, u64
from clickwise.schema.roles import CONTEXT_ROLES, QUICK_BACK_SECONDS
from clickwise.state.stores import Scope, Stores
from clickwise.state.table import HashTable, Places, find

HOUR, WEEK, QUICK_BACK_HALF_LIFE = 3_600.0, 7 * 86_400.0, 2 * 86_400
# Seconds without an impression after which an entry is forgotten.
IDLE, IDLE_AFTER_CLICK = 14 * 86_400, 30 * 86_400
NO_CLICK = -(2**30)
MEANINGS = {"user": "history overall", "user_now": "last minutes", "user_today": "last hours"}


class Past(Record):
    key: u8
    stamp: i4  # The last impression.
    clicked_at: i4
    expected: f4
    clicks: f4
    last_dwell: f4  # log2(2 + seconds), or 0
    dwell_score: f4  # The decayed sum of `_dwell_score`.


class Statistics(Record):
    seen: i4
    seen_lately: i4
    times_seen: i4
    propensity: i4  # The logarithm of COEC.
    times_clicked: i4
    clicked_lately: i4
    last_clicked: i4  # Whether the user's last click was on this.
    last_dwell: i4
    quick_back: i4
    dwell_score: i4
    long_dwell: i4


class Histories(NamedTuple):
    lookup: Lookup
    columns: np.ndarray  # Statistics


OF_DWELL, OF_TIME = ("last_dwell", "quick_back", "dwell_score", "long_dwell"), ("seen_lately", "clicked_lately")
OF_USER, OF_PAIR = ([name for name in Statistics.fields if name != out] for out in ("last_clicked", "times_clicked"))
SHORT = ("times_seen", "propensity")


@inlined
def _remembered(entry: Past, now: int) -> bool:
    return entry.key != u64(0) and now - entry.stamp <= (IDLE if entry.clicked_at == NO_CLICK else IDLE_AFTER_CLICK)


@inlined
def _recency(seconds: float) -> float:
    """Large for a moment ago, and falling toward 0, which stands for never."""
    return max(f32(23) - log2(f32(4) + seconds), f32(0))


@inlined
def _dwell_score(entry: Past) -> float:
    """How far the last dwell was over or under a quick-back, in doublings."""
    return min(entry.last_dwell - log2(2 + QUICK_BACK_SECONDS), f32(4))


@inlined
def _score(entry: Past, spec: KeySpec, step: Step, last_click: int, columns: Statistics, x: np.ndarray) -> None:
    row, one = step.scored, f32(1)
    seconds = f32(step.now - entry.stamp)
    left = decay(seconds * spec.per_second)
    clicks, expected = entry.clicks * left, entry.expected * left
    write(x, row, columns.seen, one)
    write(x, row, columns.seen_lately, _recency(seconds))
    write(x, row, columns.times_seen, log2(one + expected / step.prior))
    write(x, row, columns.propensity, log2(coec(clicks, expected, one)))
    if entry.clicked_at != NO_CLICK:
        since_click = f32(step.now - entry.clicked_at)
        write(x, row, columns.times_clicked, log2(one + clicks))
        write(x, row, columns.clicked_lately, _recency(since_click))
        write(x, row, columns.last_clicked, f32(entry.clicked_at == last_click))
        write(x, row, columns.last_dwell, entry.last_dwell)
        if 0 < entry.last_dwell < log2(2 + QUICK_BACK_SECONDS):
            write(x, row, columns.quick_back, decay(since_click * f32(1 / QUICK_BACK_HALF_LIFE)))
        write(x, row, columns.dwell_score, entry.dwell_score * left / (one + clicks))
        write(x, row, columns.long_dwell, max(_dwell_score(entry), f32(0)))


@inlined
def _move(entry: Past, spec: KeySpec, step: Step) -> None:
    if step.kind == SHOW:
        left = decay(f32(step.now - entry.stamp) * spec.per_second)
        left *= f32(0.99) if entry.expected > MAX_COUNT else f32(1)
        entry.stamp = step.now
        entry.expected = entry.expected * left + step.prior * step.impressions
        entry.clicks *= left
        entry.dwell_score *= left
    elif step.kind == CLICKED:
        entry.clicked_at, entry.last_dwell = step.now, 0
        entry.clicks += step.clicks
    else:
        entry.last_dwell = log2(f32(2) + step.dwell)
        entry.dwell_score += _dwell_score(entry)


@fixed_kernel
def _run(own: Histories, table: Places, chunk: Chunk) -> None:
    entries, specs = table.entries, own.lookup.specs
    for start in range(0, len(chunk.steps), BLOCK):
        block = chunk.steps[start : start + BLOCK]
        for index in range(len(block)):
            if block[index].kind != LEARN:
                fetch_keys(own.lookup, entries, chunk.rows.ids, block[index].row, index)
        for index in range(len(block)):
            step, last_click = block[index], NO_CLICK
            for kind in range(len(specs) if step.kind != LEARN else 0):
                key = own.lookup.keys[u64(index), u64(kind)]
                if key == u64(0):
                    continue
                entry = entries[find(entries, key)]
                if not _remembered(entry, step.now):
                    if step.kind != SHOW:
                        continue
                    table.used[0] += entry.key != key
                    entry.key, entry.stamp, entry.clicked_at = key, step.now, NO_CLICK
                    entry.expected = entry.clicks = entry.last_dwell = entry.dwell_score = 0
                if step.kind == SCORE:
                    last_click = entry.clicked_at if kind == 0 else last_click  # The first key is the user alone.
                    _score(entry, specs[kind], step, last_click, own.columns[kind], chunk.x)
                else:
                    _move(entry, specs[kind], step)


def _alive(entries: np.ndarray, now: int) -> np.ndarray:
    return now - entries["stamp"] <= np.where(entries["clicked_at"] == NO_CLICK, IDLE, IDLE_AFTER_CLICK)


class History(Feature, frozen=True):
    keys: tuple[Key, ...]

    @classmethod
    def design(cls, survey: Survey) -> Iterator[Self]:
        wanted: dict[Key, Sequence[str]] = {Key("user", ("user",), 2 * WEEK): OF_USER}
        for name, half_life in (("user_now", HOUR / 6), ("user_today", 8 * HOUR)) * survey.layout.timed:
            wanted[Key(name, ("user",), half_life)] = (*SHORT, "dwell_score")
        for field in (field for field in ("ad", "advertiser", "topic") if field in survey.layout.fields):
            wanted[Key(f"user*{field}", ("user", field), WEEK)] = OF_PAIR
        for small in [field for field in survey.small if field not in CONTEXT_ROLES][:3]:
            wanted[Key(f"user*{small}", ("user", small), 2 * WEEK)] = SHORT
        return cls._of(survey, wanted, "dwell" in survey.roles)

    @classmethod
    def of_ling(cls, survey: Survey) -> Iterator[Self]:
        statistics = ("seen", "seen_lately", "times_seen", "propensity", "times_clicked", "clicked_lately", *OF_DWELL)
        return cls._of(survey, {Key("user", ("user",), 2 * WEEK): statistics}, "dwell" in survey.roles)

    @classmethod
    def of_zhang(cls, survey: Survey) -> Iterator[Self]:
        return cls._of(survey, {Key("user", ("user",), WEEK): ("seen", "last_dwell", "seen_lately")}, True)

    @classmethod
    def _of(cls, survey: Survey, wanted: dict[Key, Sequence[str]], dwell: bool) -> Iterator[Self]:
        off = OF_DWELL * (not dwell) + OF_TIME * (not survey.layout.timed)
        if "user" in survey.layout.fields:
            outputs = (f"{key.name}.{name}" for key, names in wanted.items() for name in names if name not in off)
            yield cls(tuple(wanted), outputs=tuple(outputs))

    def offers(self) -> Iterator[Output]:
        traits = dict.fromkeys(OF_DWELL, Trait.DWELL) | {"seen": Trait.KNOWN}
        for key in self.keys:
            meaning = f"the user's {MEANINGS.get(key.name, f'history with this {key.fields[-1]}')}"
            for name in Statistics.fields:
                yield Output(f"{key.name}.{name}", key.name, meaning, Trait.HISTORY | traits.get(name, Trait.NONE))

    def stores(self) -> Stores:
        return Stores(pasts=HashTable(Past, Scope.USER, _alive, grows={SHOW: len(self.keys)}))

    def start(self, layout: RowLayout, columns: Columns, stores: Stores) -> Bind:
        own = Histories(lookup_of(self.keys, layout), column_records(columns, (k.name for k in self.keys), Statistics))
        return lambda chunk, _: _run.bound(own, stores["pasts"].places, chunk)
