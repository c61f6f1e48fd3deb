"""Scoring requests' pages, in passes that are prepared once for each size and then used again."""

import threading
from collections.abc import Sequence
from functools import lru_cache, partial
from operator import attrgetter, is_
from typing import Any

import numpy as np

from clickwise.events.records import PEEK, Event, Facts
from clickwise.kernels.chain import chained
from clickwise.kernels.jit import fixed_kernel
from clickwise.models.stream import Stream
from clickwise.schema.roles import SECOND
from clickwise.serving.arrivals import given_numbers, packed_facts, vector_cells
from clickwise.serving.journal.entries import Page, joined_columns

Outputs = dict[str, list[float]]  # Each of a model's outputs, for each ad.
# So many passes are kept, each for no more ads and bytes of text than this. For a larger one, preparing hardly counts.
KEPT_PASSES, KEPT_ADS, KEPT_BYTES = 128, 256, 1 << 16
RUNS_TO_CHAIN = 16  # Chaining a pass's kernels costs about what it saves in so many runs.
_pack_event = Event.packer(*Event.fields)
_places_of = attrgetter("places")


@fixed_kernel
def _count_present(ids: np.ndarray, present: np.ndarray) -> None:
    for row in range(len(ids)):
        for field in range(len(present)):
            present[field] += ids[row, field] != 0


class ScoringPass:
    """For exactly so many pages and ads, with at most so many bytes of text."""

    def __init__(self, stream: Stream, present: np.ndarray, pages: int, ads: int, text_bytes: int) -> None:
        self._timeline = stream.fold.timeline
        self._events, self._facts = bytearray(pages * Event.dtype.itemsize), bytearray(ads * Facts.dtype.itemsize)
        self._rows = stream.fold.encoder.blank_rows(np.frombuffer(self._facts, Facts.dtype), text_bytes)
        calls, prediction = stream.peek(self._rows, np.frombuffer(self._events, Event.dtype))
        calls.append(_count_present.bound(self._rows.ids, present))
        self._calls, self.runs_to_chain = calls, RUNS_TO_CHAIN
        self._outputs: Any = [(name, output.data) for name, output in prediction.outputs().items()]

    def score(self, pages: Sequence[Page], text: bytes) -> Outputs:
        timeline, encoder, events, facts, first = self._timeline, self._timeline.encoder, [], [], 0
        tick = None if timeline.layout.timed else timeline.clock["time"] + SECOND
        for page in pages:
            events.append(_pack_event(time := page.time if tick is None else tick, first, page.count, PEEK))
            facts.append(packed_facts(encoder, page, time))
            first += page.count
        self._events[:], self._facts[:] = b"".join(events), b"".join(facts)
        encoder.fill(self._rows, text, given_numbers(encoder, pages))
        if encoder.layout.vectors:
            encoder.add_vectors(self._rows, partial(vector_cells, pages), shown=False)
        self.runs_to_chain -= 1
        if self.runs_to_chain == 0:
            self._calls = chained(self._calls)
        for call in self._calls:
            call()
        return {name: output.tolist() for name, output in self._outputs}


class ScoringPasses:
    """It counts the ads that it has `scored`, and in how many each field was `present`.

    As a context it holds off scoring, so that the stream's state may change. Tables must move in no other way.
    """

    def __init__(self, stream: Stream) -> None:
        self.scored, self.present = 0, np.zeros(len(stream.fold.layout.fields), np.int64)
        self._encoder, self._tables, self._lock = stream.fold.encoder, stream.tables(), threading.Lock()
        self._places = list(map(_places_of, self._tables))
        self._new = partial(ScoringPass, stream, self.present)
        self._kept = lru_cache(KEPT_PASSES)(self._new)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        try:
            self._drop_outdated()  # Or else a request would be left to free a table's old places.
        finally:
            self._lock.release()

    def score(self, pages: Sequence[Page]) -> Outputs:
        text, ads = self._text_of(pages), sum([page.count for page in pages])
        with self._lock:
            self.scored += ads
            if ads > KEPT_ADS or len(text) > KEPT_BYTES:
                return self._new(len(pages), ads, len(text)).score(pages, text)
            return self._kept(len(pages), ads, KEPT_BYTES).score(pages, text)

    def warm(self, page: Page) -> None:
        """Load the kernels of a pass and of its chain. The page has no values, and is not counted."""
        with self._lock:
            scoring = self._new(1, page.count, len(text := self._text_of([page])))
            scoring.runs_to_chain = 1
            scoring.score([page], text)

    def _text_of(self, pages: Sequence[Page]) -> bytes:
        return self._encoder.text_of(joined_columns(pages, self._encoder.string_fields))

    def _drop_outdated(self) -> None:
        if not all(map(is_, self._places, map(_places_of, self._tables))):
            self._places = list(map(_places_of, self._tables))
            self._kept.cache_clear()
