"""From events as they really come to the timeline's: repeats go, and a click or dwell finds its row, or waits for it.

What it decides depends on the order of the events alone, never on how they were batched.
"""

from typing import Any

import numpy as np

from clickwise.events.cut_off import is_folded
from clickwise.events.records import CLICK, DWELL, PAGE, Event
from clickwise.events.timeline import NEVER
from clickwise.features.pipeline import Fold, State
from clickwise.kernels.jit import inlined, kernel, routine
from clickwise.kernels.scalar import mix, u64
from clickwise.schema.roles import DAY, SECOND
from clickwise.state.table import HashTable, find

# How long a page's id is remembered, so that a repeat is known for one.
PAGE_MEMORY = 7 * DAY
# How long a row waits for its click, and a click for its row.
WAIT = DAY

# A page's `ads` are the next `value` of the batch's ad hashes.
ARRIVAL = np.dtype([("kind", "i8"), ("time", "i8"), ("page", "u8"), ("ad", "u8"), ("value", "f8")])
SEEN = np.dtype([("key", "u8"), ("stamp", "i8")])
# An outcome is not yet heard of, is held until it can be folded, or is done with.
UNHEARD, HELD, DONE = range(3)
IMPRESSION = np.dtype(
    [
        ("key", "u8"),
        ("stamp", "i8"),
        ("row", "i8"),  # -1 until the page comes.
        ("click_time", "i8"),
        ("dwell_time", "i8"),
        ("clicks", "f4"),
        ("dwell", "f4"),
        ("impressions", "f4"),
        ("clicked", "i2"),
        ("returned", "i2"),
    ]
)
TALLIES = ("pages", "impressions", "clicks", "dwells", "repeats", "early", "late", "before_cut_off")
BOOK = np.dtype([(name, "i8") for name in ("timed", "cut_off", "now", "row", "new_pages", "new_rows", *TALLIES)])


@inlined
def _key(page: Any, ad: Any) -> Any:
    return mix(mix(1, page), ad) | u64(1)


@routine
def _impression(book: Any, impressions: Any, key: Any, time: int) -> Any:
    """The entry of one ad on one page, which starts blank."""
    entry = impressions[find(impressions, key)]
    if entry.key != key or book.now - entry.stamp > WAIT:
        book.new_rows += entry.key != key
        entry.key, entry.stamp, entry.row, entry.clicked, entry.returned = key, time, -1, UNHEARD, UNHEARD
        entry.click_time = entry.dwell_time = 0
        entry.clicks = entry.dwell = entry.impressions = 0
    return entry


@routine
def _emit(book: Any, event: Any, kind: int, time: int, row: int, value: float) -> None:
    book.now = max(book.now, time) if book.timed or kind == PAGE else book.now
    event.kind, event.time, event.row, event.value = kind, time if book.timed else book.now, row, value


@routine
def _release(book: Any, entry: Any, events: Any, count: int) -> int:
    """Fold what the entry holds, as far as it can be: a click needs its page, and a dwell its click."""
    if entry.row >= 0 and entry.clicked == HELD:
        _emit(book, events[count], CLICK, entry.click_time, entry.row, min(entry.clicks, entry.impressions))
        entry.clicked, count = DONE, count + 1
        book.clicks += 1
    if entry.clicked == DONE and entry.returned == HELD:
        _emit(book, events[count], DWELL, entry.dwell_time, entry.row, entry.dwell)
        entry.returned, count = DONE, count + 1
        book.dwells += 1
    return count


@routine
def _outcome(book: Any, impressions: Any, arrival: Any, events: Any, count: int) -> int:
    time = max(book.now, arrival.time) if book.timed else book.now
    entry = _impression(book, impressions, _key(arrival.page, arrival.ad), time)
    if (entry.clicked if arrival.kind == CLICK else entry.returned) != UNHEARD:
        book.repeats += 1
    elif time - entry.stamp > WAIT:
        book.late += 1
    else:
        if arrival.kind == CLICK:
            entry.clicked, entry.click_time, entry.clicks = HELD, arrival.time, arrival.value
        else:
            entry.returned, entry.dwell_time, entry.dwell = HELD, arrival.time, arrival.value
        book.early += entry.row < 0
    return _release(book, entry, events, count)


@kernel
def _pair(books: Any, seen: Any, impressions: Any, arrivals: Any, ads: Any, facts: Any, kept: Any, events: Any) -> int:
    book, count, stop = books[0], 0, 0
    for index in range(len(arrivals)):
        arrival = arrivals[index]
        if arrival.kind != PAGE:
            count = _outcome(book, impressions, arrival, events, count)
            continue
        first, stop = stop, stop + int(arrival.value)
        page = seen[find(seen, arrival.page)]
        is_known = page.key == arrival.page and book.now - page.stamp <= PAGE_MEMORY
        if book.timed and is_folded(arrival.time, book.cut_off, is_known):
            book.before_cut_off += 1
            continue
        if is_known:
            book.repeats += 1
            continue
        time = arrival.time if book.timed else max(book.now, 0) + SECOND
        _emit(book, events[count], PAGE, time, book.row, arrival.value)
        book.new_pages += page.key != arrival.page
        page.key, page.stamp, count = arrival.page, book.now, count + 1
        book.pages += 1
        book.impressions += stop - first
        shown_at = book.now
        for row in range(first, stop):
            kept[row], facts[row].time = True, time
            entry = _impression(book, impressions, _key(arrival.page, ads[row]), shown_at)
            if entry.row < 0:  # An ad that is on the page twice has its clicks on the first.
                entry.row, entry.stamp, entry.impressions = book.row, shown_at, facts[row].impressions
                if book.timed and entry.click_time - time > WAIT:
                    entry.clicked = UNHEARD
                if book.timed and entry.dwell_time - time > WAIT:
                    entry.returned = UNHEARD
                count = _release(book, entry, events, count)
            book.row += 1
    return count


@kernel
def _adopt(books: Any, seen: Any, impressions: Any, facts: Any, ads: Any, owed: Any, base: int, lag: int) -> None:
    """Enter the rows that a saved model holds. `owed` has a bit for each outcome that the model will fold itself."""
    book = books[0]
    for row in range(len(facts)):
        fact = facts[row]
        if fact.page != u64(0):
            page = seen[find(seen, fact.page)]
            book.new_pages += page.key != fact.page
            page.key, page.stamp = fact.page, fact.clock + lag
            entry = _impression(book, impressions, _key(fact.page, ads[row]), page.stamp)
            if entry.row < 0:
                entry.row, entry.impressions = base + row, fact.impressions
                entry.clicked = DONE if fact.clicks > 0 or owed[row] >> CLICK & 1 else UNHEARD
                entry.returned = DONE if fact.returned or owed[row] >> DWELL & 1 else UNHEARD


class LabelJoin:
    """Follows one fold, whose clock is the cut-off. Without a fold, it takes pages of any time."""

    def __init__(self, fold: Fold | None = None, state: State | None = None) -> None:
        self.seen = HashTable(SEEN, lambda entries, now: now - entries["stamp"] <= PAGE_MEMORY)
        self.impressions = HashTable(IMPRESSION, lambda entries, now: now - entries["stamp"] <= WAIT)
        self.book = np.zeros(1, BOOK) if state is None else state["book"].view(BOOK).copy()
        if state is None:
            self.book["now"] = self.book["cut_off"] = NEVER
            self.book["timed"] = fold is None or fold.layout.timed
            if fold is not None:
                self.adopt(fold)
        else:
            self.seen.restore(state["seen"])
            self.impressions.restore(state["impressions"])

    def read(self, name: str) -> int:
        """A field of BOOK."""
        return int(self.book[name][0])

    def start_counting(self) -> None:
        for name in TALLIES:
            self.book[name] = 0

    def adopt(self, fold: Fold) -> None:
        """Take over the rows that the fold had from a log."""
        timeline, fields = fold.timeline, fold.layout.fields
        size, base, time = timeline.size, timeline.read("base"), timeline.read("time")
        self.book["now"], self.book["cut_off"], self.book["row"] = time, time, base + size
        ads = timeline.held.ids[:size, fields.index("ad")].copy() if "ad" in fields else np.zeros(size, u64)
        owed, coming = np.zeros(size, np.int64), fold.owed[fold.owed["row"] >= base]
        np.bitwise_or.at(owed, coming["row"] - base, 1 << coming["kind"].astype(np.int64))
        tables = self._with_room(size, size)
        _adopt(self.book, *tables, timeline.held.facts[:size], ads, owed, base, time - timeline.read("clock"))

    def pair(self, arrivals: np.ndarray, ads: np.ndarray, facts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The events to fold, and which rows of the arriving pages are in them. Sets those rows' times."""
        kept, events = np.zeros(len(ads), bool), np.empty(len(arrivals) + 2 * len(ads) + len(arrivals), Event)
        tables = self._with_room(len(arrivals), len(arrivals) + len(ads))
        return events[: _pair(self.book, *tables, arrivals, ads, facts, kept, events)], kept

    def state(self) -> State:
        now, book = self.read("now"), self.book.copy()
        book["new_pages"] = book["new_rows"] = 0
        return {"book": book, "seen": self.seen.state(now), "impressions": self.impressions.state(now)}

    def _with_room(self, pages: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
        for table, added, room in ((self.seen, "new_pages", pages), (self.impressions, "new_rows", rows)):
            table.used += self.read(added)
            self.book[added] = 0
            table.reserve(room, self.read("now"))
        return self.seen.entries, self.impressions.entries
