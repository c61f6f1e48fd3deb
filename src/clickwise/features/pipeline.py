"""The fold: all the features of a layout, following one timeline. Training, prediction and serving share it."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from clickwise.events.records import KEY_FIELDS, SCORE, SHOW, Batch, Folded, Rows
from clickwise.events.replay import frame_to_peek, scheduled
from clickwise.events.rounds import Frames, Piece, in_rounds
from clickwise.events.timeline import Timeline
from clickwise.features.feature import Bind, Chunk, Signals
from clickwise.features.layout import Layout
from clickwise.kernels.jit import fixed_kernel
from clickwise.kernels.prepared import Prepared
from clickwise.kernels.record import Record, i4
from clickwise.kernels.scalar import mix, u64
from clickwise.kernels.threads import ahead, pipelined, together
from clickwise.state.communicator import Communicator
from clickwise.state.stores import Scope, State, Stores
from clickwise.state.table import HashTable

TIMELINE = "timeline"
Listener = Callable[[pl.DataFrame], Any]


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


@fixed_kernel
def _clear(x: np.ndarray) -> None:
    for row in range(len(x)):
        for column in range(x.shape[1]):
            x[row, column] = 0


class Work(NamedTuple):
    """A chunk on its way through the features."""

    chunk: Chunk
    context: np.ndarray  # Context
    base: int | None  # Of its rows in the stream, or None if they are only scored.
    signals: Signals
    frame: Any = None  # Where they came from.
    to_come: float = math.inf  # The rows that are to follow, for each that has been folded.


class Fold:
    """`peek` scores pages and changes nothing; `fold` takes events of any number, and carries its state on."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.timeline = layout, Timeline(layout)
        self.encoder, self.stores = self.timeline.encoder, Stores({TIMELINE: self.timeline})
        self.binders: dict[str, Bind] = {}
        self._expected: range | None = None
        given: set[str] = set()
        for feature in layout.features:
            for missing in (name for name in feature.needs() if name not in given):
                raise KeyError(f"{feature.name} needs '{missing}', which no earlier feature gives.")
            columns, self.stores[feature.name] = layout.columns_of(feature), feature.stores()
            self.binders[feature.name] = feature.start(layout, columns, self.stores[feature.name])
            given.update(feature.SIGNALS, (name for name, column in columns.items() if column >= 0))
        tokens = [(layout.fields.index(field), -1) for field in layout.token_fields]
        tokens += [(layout.split_fields.index(f), at) for f, count in layout.token_terms.items() for at in range(count)]
        self._identifiers = Identifiers(np.array(list(map(layout.field_or_none, KEY_FIELDS))), np.array(tokens, Token))

    def peek(self, rows: Rows, events: np.ndarray) -> Prepared[Batch]:
        """The features of `rows`, whose pages the PEEK events give."""
        planning, (steps, context) = self.timeline.peek(rows, events)
        chunk, signals = self._chunk(rows, steps, context), Signals()
        features = [bind(chunk, signals) for bind in self.binders.values()]
        identifying, batch = self._batch(chunk, context)
        return Prepared([*planning, _clear.bound(chunk.x), *features, *identifying], batch)

    def fold(self, rows: Rows, events: np.ndarray) -> Folded:
        """Take events in the order given. `rows` are those of their pages, and continue the stream's numbering."""
        return self._folded(self._run(self.binders, self.plan(rows, events)))

    def expect(self, rows: int) -> None:
        """No more than so many rows are to be folded, so tables need not grow for more."""
        self._expected = range(end := self.timeline.buffer.span["end"], end + rows)

    def reserve(self, rows: Rows, events: np.ndarray, peeking: AbstractContextManager) -> None:
        """Grow now as `fold` would, while other threads `peek` under a lock."""
        steps = self.timeline.reserve(rows, events)
        for table in self.tables():
            room = sum((len(rows.facts) if kind == SHOW else steps) * keys for kind, keys in table.grows.items())
            table.reserve_aside(room, self.timeline.now, peeking)

    def tables(self) -> list[HashTable]:
        """Those of the features."""
        return [store for name in self.binders for store in self.stores[name].values() if isinstance(store, HashTable)]

    def plan_peek(self, rows: Rows, events: np.ndarray, frame: Any = None) -> Work:
        steps, context = self.timeline.peek(rows, events).run()
        return Work(self._chunk(rows, steps, context), context, None, {}, frame)

    def plan(self, rows: Rows, events: np.ndarray, frame: Any = None) -> Work:
        """Move the timeline alone. It may run ahead of the features, since it only adds to the rows that they read."""
        (steps, context), buffer = self.timeline.fold(rows, events), self.timeline.buffer
        done = buffer.span["end"] - len(context) - self._expected.start if self._expected else 0
        to_come = max(len(self._expected or ()) - done, 0) / done if done else math.inf
        return Work(self._chunk(buffer.held, steps, context), context, buffer.span["base"], {}, frame, to_come)

    def follow(self, plans: Iterator[Work]) -> Iterator[tuple[Any, Folded]]:
        """Each plan's frame and features. Features work at once, on successive chunks.

        Each that has state has a thread, and takes on the stateless ones after it: every thread holds two chunks.
        """
        stages: list[list[str]] = []
        for name in self.binders:
            if self.stores[name] or not stages:
                stages.append([])
            stages[-1].append(name)
        for work in ahead(pipelined(plans, (partial(self._run, names) for names in stages))):
            yield work.frame, self._folded(work)

    def pool(self, communicator: Communicator) -> None:
        """End a round: every shard's copy of the shared state gets the sum of what all have changed in it."""
        now = self.timeline.now
        own = together([partial(stores.take_changes, now, communicator.size) for stores in self.stores.values()])
        shards = communicator.gather(dict(zip(self.stores, own, strict=True)))

        def add(name: str) -> None:
            for changes in shards:
                self.stores[name].add_changes(changes[name], self.timeline.now)

        add(TIMELINE)
        together([partial(add, name) for name in self.binders if self.stores[name]])

    def forget(self, users: np.ndarray) -> None:
        self.stores.forget(users)

    def state(self) -> State:
        """A copy of all that the fold knows."""
        states = together([partial(stores.state, self.timeline.now) for stores in self.stores.values()])
        return dict(zip(self.stores, states, strict=True))

    def drop_shared(self) -> None:
        """At the log's end. The features' shared state is alike on all shards, so one is enough to keep it."""
        for name in self.binders:
            self.stores[name] = Stores({key: own for key, own in self.stores[name].items() if own.scope == Scope.USER})

    def retire(self) -> State:
        """The state of a fold that is of no further use. It takes over the memory of the fold's tables."""
        state, now = {}, self.timeline.now
        self.binders.clear()
        while self.stores:  # In turn, so that each is let go before the next is copied.
            name, stores = self.stores.popitem()
            for store in stores.values():
                store.retired = True
            state[name] = stores.state(now)
        return state

    def restore(self, state: State) -> None:
        together([partial(stores.restore, state[name]) for name, stores in self.stores.items()])

    def _chunk(self, rows: Rows, steps: np.ndarray, context: np.ndarray) -> Chunk:
        return Chunk(rows, steps, np.zeros((len(context), self.layout.width), np.int16))

    def _run(self, names: Iterable[str], work: Work) -> Work:
        for name in names:
            if work.base is not None:
                make_room(self.stores[name], work.chunk.steps, work.to_come)
            self.binders[name](work.chunk, work.signals)()
        return work

    def _folded(self, work: Work) -> Folded:
        return Folded(self._batch(work.chunk, work.context).run(), work.chunk.steps, work.base or 0, work.chunk.rows)

    def _batch(self, chunk: Chunk, context: np.ndarray) -> Prepared[Batch]:
        keys = np.empty((len(context), len(KEY_FIELDS)), u64)
        tokens = np.empty((len(context), len(self._identifiers.tokens)), np.uint32)
        call = _identify.bound(self._identifiers, chunk, keys, tokens)
        return Prepared([call], Batch(chunk.x, context, keys, tokens))


def make_room(stores: Stores, steps: np.ndarray, to_come: float) -> None:
    for table in stores.values():
        if isinstance(table, HashTable) and len(steps):
            room = sum(int(np.count_nonzero(steps["kind"] == kind)) * keys for kind, keys in table.grows.items())
            table.reserve(room, steps["now"][0], to_come)


def replay(fold: Fold, frames: Iterable[pl.DataFrame], planned: Listener = id) -> Iterator[tuple[pl.DataFrame, Folded]]:
    """Fold canonical frames of whole pages, in time order. `planned` hears of each as soon as the timeline has it."""
    return fold.follow(_plans(fold, scheduled(fold.timeline, map(Piece, frames)), planned))


def replay_shard(
    fold: Fold,
    frames: Frames,
    communicator: Communicator,
    planned: Listener = id,
) -> Iterator[tuple[pl.DataFrame, Folded]]:
    """As `replay`, beside other shards."""
    if communicator.size == 1:
        yield from replay(fold, frames.whole(), planned)
        return
    fold.stores.track()
    pieces = scheduled(fold.timeline, in_rounds(frames, fold.timeline, communicator))
    for first in pieces:
        yield from fold.follow(_plans(fold, chain([first], pieces), planned))
        fold.pool(communicator)


def _plans(fold: Fold, pieces: Iterator[tuple[Piece, Rows, np.ndarray]], planned: Listener) -> Iterator[Work]:
    """Up to the end of a round."""
    for piece, rows, events in pieces:
        work = fold.plan(rows, events, piece.frame)
        planned(piece.frame)
        yield work
        if piece.until is not None:
            return


def peek_frames(fold: Fold, frames: Iterable[pl.DataFrame]) -> Iterator[tuple[pl.DataFrame, Folded]]:
    """The features of each frame's pages, from the state as it is."""
    return fold.follow(fold.plan_peek(*frame_to_peek(fold.timeline, frame), frame) for frame in frames)


def peek_frame(fold: Fold, frame: pl.DataFrame) -> Batch:
    return fold.peek(*frame_to_peek(fold.timeline, frame)).run()
