"""A model's live state: it scores pages, and folds journal entries."""

from collections.abc import Sequence
from itertools import compress, groupby, islice
from typing import Any

import numpy as np

from clickwise.api.model import Model
from clickwise.events.cut_off import hand_over
from clickwise.events.records import CLICK, PAGE
from clickwise.events.text import hash_ids
from clickwise.io.label_join import LabelJoin, keys_of
from clickwise.kernels.threads import capped
from clickwise.models.conversions.learner import Sale
from clickwise.models.stream import Stream
from clickwise.schema.events import NEVER
from clickwise.schema.times import is_in_future
from clickwise.serving.arrivals import arrivals_of, encode_pages
from clickwise.serving.journal.entries import AdVector, Conversion, Entry, Forget, Page, Refund
from clickwise.serving.scoring_passes import Outputs, ScoringPasses
from clickwise.serving.spend.invalid import InvalidClicks
from clickwise.serving.vectors import JournalledVectors
from clickwise.state.stores import State

# Scoring waits while a run of entries is folded, so runs are short.
RUN_ENTRIES = 128


class OnlineModel:
    """Any number of threads may `score`. One at a time may `fold` or copy the `state`, and only `fold` stops scoring.

    `position` is that of the last journal entry that it folded, and `latest` the latest time of any.
    """

    def __init__(self, model: Model, snapshot: State | None = None) -> None:
        self.layout = model.layout
        self.label_join = LabelJoin(timed=model.layout.timed)
        if snapshot is None:
            self.stream, self.position, self.latest = model.start(), 0, 0
            self.adopt_rows()
        else:
            self.stream = Stream(model.layout, model.stage, snapshot["stream"])
            self.position, self.latest = snapshot["place"]["position"], snapshot["place"]["latest"]
            self.label_join.restore(snapshot["pairing"])
        self.vectors = JournalledVectors(self.stream.fold.encoder.ad_vectors)
        self.invalid_clicks = InvalidClicks(self.stream.fold.timeline)
        self.passes = ScoringPasses(self.stream)
        self.start_counting()

    def adopt_rows(self) -> None:
        """Take clicks for the rows that the stream had from a log, whose end is then the cut-off."""
        hand_over(self.stream.fold.timeline, self.label_join)

    def start_counting(self) -> None:
        """Zero what the metrics read."""
        self.unseen = dict.fromkeys(self.layout.novelty, 0.0)
        self.impressions = self.predicted = self.clicks = 0.0  # A row counts by its impressions and its weight.
        self.passes.scored = self.passes.present[:] = 0
        self.label_join.start_counting()
        self.stream.fold.timeline.guard.discounted.values[:] = 0

    def warm(self) -> None:
        """Load every kernel that a request or an event needs. Nothing changes."""
        self.passes.warm(Page("", max(self.label_join.read("now"), 0), 1, {}, {}, {}))
        events, _ = self.label_join.join(arrivals_of([]))
        with self.passes:
            self.stream.advance(self.stream.fold.encoder.no_rows(), events)
        if self.stream.conversions:
            self.stream.conversions.hear(np.empty(0, Sale))

    def score(self, pages: Sequence[Page]) -> Outputs:
        """Each page is scored from the state as it is."""
        return self.passes.score(pages)

    def fold(self, entries: Sequence[Entry]) -> None:
        wanted = (entry for entry in entries if type(entry) is not Refund)
        for kind, alike in groupby(wanted, lambda entry: type(entry) if type(entry) in (Forget, AdVector) else None):
            while run := list[Any](islice(alike, RUN_ENTRIES)):
                if kind is Forget:
                    self.forget([entry.user for entry in run])
                elif kind is AdVector:
                    self.vectors.fold(run)
                else:
                    self._fold_with_sales(run)

    def _fold_with_sales(self, entries: list[Any]) -> None:
        """A sale is learned at its own time, however early it is heard. One that comes late waits for its turn."""
        run: list[Any] = []
        conversions, latest = self.stream.conversions, NEVER
        for entry in entries:
            if type(entry) is not Conversion:
                run.append(entry)
                latest = max(latest, entry.time)
            elif conversions:
                if entry.time < latest:
                    self._fold_run(run)
                    run, latest = [], NEVER
                key = keys_of(*hash_ids([entry.page, entry.ad * ("ad" in self.layout.fields)])[:, None])[0]
                value = np.nan if entry.value is None else entry.value
                conversions.hear(np.array([(key, entry.time, 1, 0, value)], Sale))
        if run:
            self._fold_run(run)

    def forget(self, users: Sequence[int]) -> None:
        """It reads whole tables, but moves no entry and blanks only these users' own, so scoring goes on meanwhile."""
        if users:
            self.stream.forget(np.array(users, np.uint64))

    def state(self) -> State:
        place = {"position": self.position, "latest": self.latest}
        with capped(1):  # More threads would crowd out scoring.
            return {"place": place, "stream": self.stream.state(), "pairing": self.label_join.state()}

    def _fold_run(self, entries: Sequence[Any]) -> None:
        arrivals = arrivals_of(entries)
        records, encoder = arrivals.records, self.stream.fold.encoder
        self._leave_the_future(int(records["time"][0]))
        self.latest = max(self.latest, int(records["time"].max()))
        events, taken = self.label_join.join(arrivals)
        if not len(events):
            return
        taken &= records["kind"] == PAGE
        pages = list(compress(entries, taken))
        rows, counts = encode_pages(encoder, pages) if pages else encoder.no_rows(), [page.count for page in pages]
        rows.facts["page"] = records["key"][taken].repeat(counts)
        rows.facts["time"] = events["time"][events["kind"] == PAGE].repeat(counts)
        shown = rows.facts["impressions"].astype(float) * rows.facts["weight"]
        self.stream.reserve(rows, events, self.passes)
        with self.passes:
            folded = self.stream.fold.fold(rows, events)
            self.predicted += float(self.stream.follow(folded).pclick @ shown)
        clicks = events[(events["kind"] == CLICK) & (events["row"] >= folded.base)]
        weights = self.stream.fold.timeline.buffer.held.facts["weight"][clicks["row"] - folded.base]
        self.invalid_clicks.watch(clicks["row"])
        self.clicks += float(clicks["value"].astype(float) @ weights)
        self.impressions += float(shown.sum())
        for field, (column, when_new) in self.layout.novelty.items():
            self.unseen[field] += float(shown[(folded.batch.x[:, column] > 0) == when_new].sum())

    def _leave_the_future(self, time: int) -> None:
        """A state whose cut-off is in the future would take no page for new. Its clock goes on from this time."""
        if self.layout.timed and is_in_future(self.label_join.read("cut_off")):
            with self.passes:
                self.stream.fold.timeline.clock["time"] = self.label_join.status["now"] = time
            self.label_join.status["cut_off"] = 0
