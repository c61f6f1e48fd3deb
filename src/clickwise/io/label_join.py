"""The label join, for click logs, the server and `export`: repeats go, and an outcome finds its row, or waits for it.

An outcome goes to the last showing of its key, within a window, and only the first of its kind counts. What the join
decides depends on the order of the arrivals alone, never on how they were batched.
"""

from typing import Any, NamedTuple

import numpy as np

from clickwise.kernels.jit import inlined, kernel, routine
from clickwise.kernels.record import Record, f4, f8, i2, i8, u8
from clickwise.kernels.scalar import mix, u64
from clickwise.schema.events import CLICK, DWELL, NEVER, PAGE, Event, is_folded
from clickwise.schema.roles import DAY, SECOND
from clickwise.schema.targets import CLICKS
from clickwise.state.stores import Scope, conform
from clickwise.state.table import HashTable, find

# How long a page's id is remembered, so that a repeat is known for one.
PAGE_MEMORY = 7 * DAY
# An outcome is not yet heard of, is held until it can be folded, or is done with.
UNHEARD, HELD, DONE = range(3)
TALLIES = ("pages", "impressions", "clicks", "dwells", "repeats", "early", "late", "before_cut_off")
# The clock, the next row's number, the keys added to each table, and the tallies.
STATUS = np.dtype([(name, "i8") for name in ("timed", "cut_off", "now", "row", "new_pages", "new_rows", *TALLIES)])


class Arrival(Record):
    kind: i8
    time: i8
    key: u8  # An outcome has its row's. A page has the hash of its id, or 0 if it cannot be a repeat.
    value: f8  # As an event's.


class KnownPage(Record):
    key: u8
    stamp: i8


class Impression(Record):
    key: u8
    stamp: i8
    row: i8  # -1 until the page comes.
    click_time: i8
    dwell_time: i8
    clicks: f4
    dwell: f4
    impressions: f4
    clicked: i2
    returned: i2


class Arrivals(NamedTuple):
    """Pages and outcomes in the order of their coming, and the rows of those pages."""

    records: np.ndarray  # Arrival
    keys: np.ndarray  # uint64 [row]: never 0
    impressions: np.ndarray  # float32 [row]: the most clicks that it can have


class Tables(NamedTuple):
    status: np.ndarray  # One STATUS
    pages: np.ndarray  # KnownPage
    impressions: np.ndarray  # Impression
    window: int


@kernel
def _mix_keys(firsts: np.ndarray, seconds: np.ndarray, keys: np.ndarray) -> None:
    for at in range(len(keys)):
        keys[at] = mix(mix(1, firsts[at]), seconds[at]) | u64(1)


def keys_of(firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """A key for each pair of hashes, such as a page's and an ad's."""
    _mix_keys(np.ascontiguousarray(firsts), np.ascontiguousarray(seconds), keys := np.empty(len(firsts), u64))
    return keys


@inlined
def _remember(tables: Tables, key: u8, time: int) -> None:
    page: KnownPage = tables.pages[find(tables.pages, key)]
    tables.status[0].new_pages += page.key != key
    page.key, page.stamp = key, time


@routine
def _impression(tables: Tables, key: u8, time: int, is_showing: bool) -> Impression:
    """The entry of a key. It is blank at first, once its window has closed, and for a later showing."""
    status = tables.status[0]
    entry: Impression = tables.impressions[find(tables.impressions, key)]
    is_replaced = is_showing and entry.row >= 0 and time > entry.stamp
    if entry.key != key or status.now - entry.stamp > tables.window or is_replaced:
        status.new_rows += entry.key != key
        entry.key, entry.stamp, entry.row, entry.clicked, entry.returned = key, time, -1, UNHEARD, UNHEARD
        entry.click_time = entry.dwell_time = 0
        entry.clicks = entry.dwell = entry.impressions = 0
    return entry


@routine
def _emit(tables: Tables, event: Event, kind: int, time: int, row: int, value: float) -> None:
    status = tables.status[0]
    status.now = max(status.now, time) if status.timed or kind == PAGE else status.now
    event.kind, event.time, event.row, event.value = kind, time if status.timed else status.now, row, value


@routine
def _release(tables: Tables, entry: Impression, events: np.ndarray, count: int) -> int:
    """Emit what the entry holds, as far as it can be folded: a click needs its page, and a dwell its click."""
    if entry.row >= 0 and entry.clicked == HELD:
        _emit(tables, events[count], CLICK, entry.click_time, entry.row, min(entry.clicks, entry.impressions))
        entry.clicked, count = DONE, count + 1
        tables.status[0].clicks += 1
    if entry.clicked == DONE and entry.returned == HELD:
        _emit(tables, events[count], DWELL, entry.dwell_time, entry.row, entry.dwell)
        entry.returned, count = DONE, count + 1
        tables.status[0].dwells += 1
    return count


@routine
def _hold(tables: Tables, entry: Impression, outcome: Arrival, time: int) -> bool:
    status = tables.status[0]
    if (entry.clicked if outcome.kind == CLICK else entry.returned) != UNHEARD:
        status.repeats += 1
        return False
    if time - entry.stamp > tables.window:
        status.late += 1
        return False
    if outcome.kind == CLICK:
        entry.clicked, entry.click_time, entry.clicks = HELD, outcome.time, outcome.value
    else:
        entry.returned, entry.dwell_time, entry.dwell = HELD, outcome.time, outcome.value
    status.early += entry.row < 0
    return True


@routine
def _is_new(tables: Tables, page: Arrival) -> bool:
    status, known = tables.status[0], tables.pages[find(tables.pages, page.key)]
    is_known = page.key != u64(0) and known.key == page.key and status.now - known.stamp <= PAGE_MEMORY
    if status.timed and is_folded(page.time, status.cut_off, is_known):
        status.before_cut_off += 1
        return False
    status.repeats += is_known
    return not is_known


@kernel
def _join(tables: Tables, arrivals: Arrivals, taken: np.ndarray, events: np.ndarray) -> int:
    status, count, stop = tables.status[0], 0, 0
    for index, arrival in enumerate(arrivals.records):
        if arrival.kind != PAGE:
            time = max(status.now, arrival.time) if status.timed else status.now
            entry = _impression(tables, arrival.key, time, False)
            taken[index] = _hold(tables, entry, arrival, time)
            count = _release(tables, entry, events, count)
            continue
        first, stop = stop, stop + int(arrival.value)
        taken[index] = _is_new(tables, arrival)
        if not taken[index]:
            continue
        time = arrival.time if status.timed else max(status.now, 0) + SECOND
        _emit(tables, events[count], PAGE, time, status.row, arrival.value)
        shown_at, count = status.now, count + 1
        _remember(tables, arrival.key, shown_at)
        status.pages += 1
        status.impressions += stop - first
        for row in range(first, stop):
            entry = _impression(tables, arrivals.keys[row], shown_at, True)
            if entry.row < 0:  # A key that is shown twice at once has its clicks on the first.
                entry.row, entry.stamp, entry.impressions = status.row, shown_at, arrivals.impressions[row]
                if status.timed and entry.click_time - time > tables.window:
                    entry.clicked = UNHEARD
                if status.timed and entry.dwell_time - time > tables.window:
                    entry.returned = UNHEARD
                count = _release(tables, entry, events, count)
            status.row += 1
    return count


@kernel
def _adopt(tables: Tables, pages: np.ndarray, rows: np.ndarray) -> None:
    for at, row in enumerate(rows):
        _remember(tables, pages[at], row.stamp)
        entry = _impression(tables, row.key, row.stamp, False)
        if entry.row < 0:
            entry.row, entry.impressions = row.row, row.impressions
            entry.clicked, entry.returned = row.clicked, row.returned


class LabelJoin:
    """`window` is how long a row waits for its outcomes, and an outcome for its row. The caller chooses the keys."""

    def __init__(self, window: int = CLICKS.window, *, timed: bool = True) -> None:
        self.window = window
        self.pages = HashTable(KnownPage, Scope.ENTITY, PAGE_MEMORY)
        self.impressions = HashTable(Impression, Scope.ENTITY, window)
        self.status = np.zeros(1, STATUS)
        self.status[["timed", "now", "cut_off"]] = timed, NEVER, NEVER

    def read(self, name: str) -> int:
        """A field of STATUS."""
        return int(self.status[name][0])

    def start_counting(self) -> None:
        self.status[list(TALLIES)] = 0

    def join(self, arrivals: Arrivals) -> tuple[np.ndarray, np.ndarray]:
        """The events to fold, and which arrivals were taken. Rows are numbered through the pages that were."""
        count, rows = len(arrivals.records), len(arrivals.keys)
        taken, events = np.empty(count, bool), np.empty(2 * (count + rows), Event)
        return events[: _join(self._with_room(count, count + rows), arrivals, taken, events)], taken

    def adopt(self, cut_off: int, next_row: int, pages: np.ndarray, rows: np.ndarray) -> None:
        """Go on from rows that were folded without it: an `Impression` for each, and the hash of its page's id."""
        self.status[["now", "cut_off", "row"]] = cut_off, cut_off, next_row
        _adopt(self._with_room(len(rows), len(rows)), pages, rows)

    def state(self) -> dict[str, Any]:
        now, status = self.read("now"), self.status.copy()
        status[["new_pages", "new_rows"]] = 0
        return {"book": status, "seen": self.pages.state(now), "impressions": self.impressions.state(now)}

    def restore(self, state: dict[str, Any]) -> None:
        self.status = conform(state["book"], STATUS).copy()
        self.pages.restore(state["seen"])
        self.impressions.restore(state["impressions"])

    def _with_room(self, pages: int, rows: int) -> Tables:
        for table, added, room in ((self.pages, "new_pages", pages), (self.impressions, "new_rows", rows)):
            table.used[0] += self.read(added)
            self.status[added] = 0
            table.reserve(room, self.read("now"))
        return Tables(self.status, self.pages.entries, self.impressions.entries, self.window)
