"""The rows that an event can still matter to: those whose label window is open, and those that may get a late click."""

import numpy as np

from clickwise.events.records import Rows
from clickwise.kernels.record import Record, i8, whole
from clickwise.schema.roles import SECOND
from clickwise.schema.targets import CLICKS
from clickwise.state.stores import Array, State, Store, conform


class Span(Record):
    """Rows, counted from the start of the stream."""

    base: i8  # The first that is held,
    closed: i8  # the first whose window is open,
    end: i8  # and the first that is yet to be shown.


class RowBuffer(Store):
    """`held` has the rows from the span's `base` on, and spare room after them."""

    def __init__(self, no_rows: Rows, user_field: int) -> None:
        self.span, self.held, self._term_count, self._user_field = Array(Span), no_rows, 0, user_field

    def __len__(self) -> int:
        return self.span["end"] - self.span["base"]

    @property
    def rows(self) -> Rows:
        """Without the spare room."""
        return _between(self.held, 0, len(self))

    def reserve(self, rows: Rows, now: int) -> None:
        held = self.held
        if len(self) + len(rows.facts) > len(held.facts) or self._term_count + len(rows.terms) > len(held.terms):
            living, dropped = self._living(now)
            self.held, self._term_count = Rows(*map(_with_room, living, rows)), len(living.terms)
            self.span["base"] += dropped

    def add(self, rows: Rows, now: int) -> None:
        """Put rows after the last. They count once the timeline has shown them."""
        self.reserve(rows, now)
        rows, size = rows._replace(spans=rows.spans + self._term_count), len(self)
        for name, part, new in zip(Rows._fields, self.held, rows, strict=True):
            start = self._term_count if name == "terms" else size
            whole(part)[start : start + len(new)] = whole(new)
        self._term_count += len(rows.terms)

    def forget(self, users: np.ndarray) -> None:
        """Their open rows are learned as anonymous."""
        if self._user_field >= 0:
            ids = self.rows.ids[:, self._user_field]
            ids[np.isin(ids, users)] = 0

    def state(self, now: int) -> State:
        (rows, dropped), span = self._living(now), self.span.state(now)
        span["values"]["base"] += dropped
        return {"scope": self.scope, "span": span} | {name: _copy(part) for name, part in rows._asdict().items()}

    def restore(self, state: State) -> None:
        self.span.restore(state["span"])
        self.held = Rows(*(_copy(conform(state[name], part.dtype)) for name, part in self.held._asdict().items()))
        self._term_count = len(self.held.terms)

    def _living(self, now: int) -> tuple[Rows, int]:
        """Those rows, and how many older ones are held."""
        first = int(np.searchsorted(self.rows.facts["clock"], now * SECOND - CLICKS.window))
        first = min(first, self.span["closed"] - self.span["base"])
        rows = _between(self.held, first, len(self))
        first_term = int(rows.spans.min(initial=self._term_count))
        return rows._replace(spans=rows.spans - first_term, terms=rows.terms[first_term : self._term_count]), first


def _between(rows: Rows, first: int, stop: int) -> Rows:
    return Rows(*(part[first:stop] for part in rows))._replace(terms=rows.terms)


def _copy(part: np.ndarray) -> np.ndarray:
    return whole(part).copy().view(part.dtype)


def _with_room(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    grown = np.empty((3 * len(old) // 2 + 4 * len(new) + 1024, *old.shape[1:]), old.dtype)
    whole(grown)[: len(old)] = whole(old)
    return grown
