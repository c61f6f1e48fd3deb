"""Scoring requests' pages, in passes that are prepared once for each size and then used again."""

from collections.abc import Sequence
from functools import lru_cache, partial
from operator import attrgetter, is_

import numpy as np

from clickwise.events.records import PEEK, Event, Facts
from clickwise.kernels.jit import fixed_kernel
from clickwise.models.stream import Stream
from clickwise.schema.roles import SECOND
from clickwise.serving.arrivals import fill_rows, packed_facts
from clickwise.serving.journal.entries import Page

Scores = dict[str, list[float]]  # Each of a model's outputs, for each ad.
# So many passes are kept, each for no more ads and bytes of text than this. For a larger one, preparing hardly counts.
KEPT_PASSES, KEPT_ADS, KEPT_BYTES = 128, 256, 1 << 16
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
        self._peek = stream.peek(self._rows, np.frombuffer(self._events, Event.dtype))
        self._peek.calls.append(_count_present.bound(self._rows.ids, present))
        self._outputs = self._peek.result.outputs().items()

    def score(self, pages: Sequence[Page], text: bytes) -> Scores:
        timeline, events, facts, first = self._timeline, [], [], 0
        tick = None if timeline.layout.timed else timeline.clock["time"] + SECOND
        for page in pages:
            events.append(_pack_event(time := page.time if tick is None else tick, first, page.count, PEEK))
            facts.append(packed_facts(timeline.encoder, page, time))
            first += page.count
        self._events[:], self._facts[:] = b"".join(events), b"".join(facts)
        fill_rows(timeline.encoder, self._rows, pages, text, shown=False)
        self._peek.run()
        return {name: output.tolist() for name, output in self._outputs}


class ScoringPasses:
    """For one thread at a time. It counts the ads that it has `scored`, and in how many each field was `present`."""

    def __init__(self, stream: Stream) -> None:
        self.scored, self.present = 0, np.zeros(len(stream.fold.layout.fields), np.int64)
        self._tables = stream.tables()
        self._places = list(map(_places_of, self._tables))
        self._new = partial(ScoringPass, stream, self.present)
        self._kept = lru_cache(KEPT_PASSES)(self._new)

    def score(self, pages: Sequence[Page], text: bytes) -> Scores:
        ads = sum([page.count for page in pages])
        if ads <= KEPT_ADS and len(text) <= KEPT_BYTES:
            self.drop_outdated()
            scoring = self._kept(len(pages), ads, KEPT_BYTES)
        else:
            scoring = self._new(len(pages), ads, len(text))
        self.scored += ads
        return scoring.score(pages, text)

    def drop_outdated(self) -> None:
        if not all(map(is_, self._places, map(_places_of, self._tables))):
            self._places = list(map(_places_of, self._tables))
            self._kept.cache_clear()
