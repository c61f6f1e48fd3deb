"""The fold: all the features of a layout, following one timeline. Training, prediction and serving share it."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from clickwise.events.records import KEY_FIELDS, SCORE, Batch, Event, Folded, Rows
from clickwise.events.replay import frame_to_peek, scheduled
from clickwise.events.timeline import Timeline
from clickwise.features.feature import Chunk, Feature, Run, Signals
from clickwise.features.layout import Layout
from clickwise.kernels.jit import fixed_kernel
from clickwise.kernels.record import Record, i4
from clickwise.kernels.scalar import mix, u64
from clickwise.kernels.threads import ahead, together
from clickwise.state.stores import State, Stores
from clickwise.state.table import HashTable

# Fewer steps than this are not worth waking another thread for.
PARALLEL_STEPS = 4096
TIMELINE = "timeline"


class Token(Record):
    field: i4
    term: i4  # Which of the field's terms, or -1 for its id.


class Identifiers(NamedTuple):
    key_fields: np.ndarray  # Where each of KEY_FIELDS is, or -1.
    tokens: np.ndarray  # Token


@fixed_kernel
def _identify(own: Identifiers, chunk: Chunk, keys: np.ndarray, tokens: np.ndarray) -> None:
    """Copy out each scored row's sequence keys and tokens."""
    ids, spans = chunk.rows.ids, chunk.rows.spans
    for index in range(len(chunk.steps)):
        if chunk.steps[index].kind == SCORE:
            row, out = chunk.steps[index].row, chunk.steps[index].scored
            for key in range(len(own.key_fields)):
                keys[out, key] = ids[row, own.key_fields[key]] if own.key_fields[key] >= 0 else u64(0)
            for token in range(len(own.tokens)):
                field, term, value = own.tokens[token].field, own.tokens[token].term, u64(0)
                if term < 0:
                    value = ids[row, field]
                elif spans[row, field, 0] + term < spans[row, field, 1]:
                    value = u64(chunk.rows.terms[spans[row, field, 0] + term])
                tokens[out, token] = mix(2 * field + (term < 0), value) >> u64(32) if value != u64(0) else u64(0)


class Fold:
    """`peek` scores pages and changes nothing; `fold` takes events of any number, and carries its state on."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.timeline = layout, Timeline(layout)
        self.encoder, self.stores = self.timeline.encoder, Stores({TIMELINE: self.timeline})
        self.runs: dict[str, Run] = {}
        for feature in layout.features:
            self.stores[feature.name] = feature.stores()
            self.runs[feature.name] = feature.start(layout, layout.columns_of(feature), self.stores[feature.name])
        self._chains = _chains(layout)
        tokens = [(layout.fields.index(field), -1) for field in layout.token_fields]
        tokens += [(layout.split_fields.index(f), at) for f, count in layout.token_terms.items() for at in range(count)]
        self._identifiers = Identifiers(np.array(list(map(layout.field_or_none, KEY_FIELDS))), np.array(tokens, Token))

    def peek(self, rows: Rows, events: np.ndarray) -> Batch:
        """The features of `rows`, whose pages the PEEK events give."""
        return self._features(rows, *self.timeline.peek(rows, events))

    def fold(self, rows: Rows, events: np.ndarray) -> Folded:
        """Take events in the order given. `rows` are those of their pages, and continue the stream's numbering."""
        steps, context = self.timeline.fold(rows, events)
        for name in self.runs:
            make_room(self.stores[name], steps)
        buffer = self.timeline.buffer
        return Folded(self._features(buffer.held, steps, context), steps, buffer.span["base"])

    def forget(self, users: np.ndarray) -> None:
        self.stores.forget(users)

    def state(self) -> State:
        """A copy of all that the fold knows."""
        states = together([partial(stores.state, self.timeline.now) for stores in self.stores.values()])
        return dict(zip(self.stores, states, strict=True))

    def retire(self) -> State:
        """The state of a fold that is of no further use. It takes over the memory of the fold's tables."""
        state, now = {}, self.timeline.now
        self.runs.clear()
        while self.stores:  # In turn, so that each is let go before the next is copied.
            name, stores = self.stores.popitem()
            for store in stores.values():
                store.retired = True
            state[name] = stores.state(now)
        return state

    def restore(self, state: State) -> None:
        together([partial(stores.restore, state[name]) for name, stores in self.stores.items()])

    def _features(self, rows: Rows, steps: np.ndarray, context: np.ndarray) -> Batch:
        count, signals = len(context), Signals()
        chunk = Chunk(rows, steps, np.zeros((count, self.layout.width), np.int16))
        if len(steps) < PARALLEL_STEPS:
            self._run(self.runs, chunk, signals)
        else:  # Each feature has columns of its own.
            together([partial(self._run, chain, chunk, signals) for chain in self._chains])
        keys, tokens = (
            np.empty((count, len(KEY_FIELDS)), u64),
            np.empty((count, len(self._identifiers.tokens)), np.uint32),
        )
        _identify(self._identifiers, chunk, keys, tokens)
        return Batch(chunk.x, context, keys, tokens)

    def _run(self, names: Iterable[str], chunk: Chunk, signals: Signals) -> None:
        for name in names:
            self.runs[name](chunk, signals)


def make_room(stores: Stores, steps: np.ndarray) -> None:
    for table in stores.values():
        if isinstance(table, HashTable) and len(steps):
            room = sum(int(np.count_nonzero(steps["kind"] == kind)) * keys for kind, keys in table.grows.items())
            table.reserve(room, steps["now"][0])


def _chains(layout: Layout) -> list[list[str]]:
    """The features' names, in groups that need nothing of each other. Those without state make one."""
    chains: dict[str, list[str]] = {}
    chain_of: dict[str, str] = {}
    for feature in layout.features:
        if missing := [name for name in feature.needs() if name not in chain_of]:
            raise KeyError(f"{feature.name} needs '{missing[0]}', which no earlier feature gives.")
        needed = dict.fromkeys(chain_of[name] for name in feature.needs())
        own = next(iter(needed), feature.name if type(feature).stores is not Feature.stores else "")
        chains[own] = [name for chain in needed or [own] for name in chains.pop(chain, ())] + [feature.name]
        chain_of = {name: own if chain in needed else chain for name, chain in chain_of.items()}
        given = [name for name, column in layout.columns_of(feature).items() if column >= 0]
        chain_of |= dict.fromkeys((*given, *feature.SIGNALS), own)
    return list(chains.values())


def replay(fold: Fold, frames: Iterable[pl.DataFrame]) -> Iterator[tuple[pl.DataFrame, Folded]]:
    """Fold canonical frames of whole pages, in time order."""
    owed = np.empty(0, Event)
    for frame, rows, events, coming in ahead(scheduled(fold.timeline, frames)):
        yield frame, fold.fold(rows, events)
        owed = coming
    owed = np.concatenate([fold.timeline.owed, owed])
    fold.timeline.owed = owed.take(np.argsort(owed["time"], kind="stable"))


def peek_frame(fold: Fold, frame: pl.DataFrame) -> Batch:
    """The features of a frame's pages, each from the state as it is."""
    return fold.peek(*frame_to_peek(fold.timeline, frame))
