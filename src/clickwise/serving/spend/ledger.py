"""The ledger: what each click is charged. It follows from the journal alone, so all replicas and models agree."""

import threading
from collections.abc import Iterator, Sequence
from itertools import compress, groupby, pairwise, repeat
from typing import Any

import numpy as np
import xxhash

from clickwise.errors import UserError
from clickwise.events.text import hash_ids
from clickwise.io.label_join import LabelJoin
from clickwise.kernels.scalar import u64
from clickwise.retrieval.directory import payers_of
from clickwise.schema.events import CLICK, NEVER, PAGE
from clickwise.schema.money import MAX_MONEY, MICROS, NO_BUDGET, micros
from clickwise.schema.roles import DAY
from clickwise.schema.targets import CLICKS, MAX_WINDOW_DAYS
from clickwise.serving.arrivals import arrivals_of, named_ids, numbers_of, sale_keys
from clickwise.serving.journal.contract import LEDGERS, Journal, UnavailableError
from clickwise.serving.journal.entries import CELL_END, Click, Conversion, Entry, Forget, Page, Refund, joined_columns
from clickwise.serving.spend.charging import (
    CLICK_MEMORY,
    REPEAT_WINDOW,
    Clicked,
    Clicks,
    Shown,
    Stamp,
    charge_clicks,
    is_sold,
)
from clickwise.serving.spend.days import NAMES, PERIODS, Day, Records
from clickwise.state.stores import Scope, State, conform
from clickwise.state.table import OWNER, HashTable
from clickwise.system.progress import logger

LEDGER = "ledger"
OPEN_DAYS = 32
USUAL_PCLICK = 0.05  # For a page that does not say.
_OWNER = int(OWNER)


def _runs_of(values: np.ndarray) -> list[slice]:
    """Of equal neighbours."""
    starts = [0, *((values[1:] != values[:-1]).nonzero()[0] + 1).tolist()] if len(values) else []
    return [slice(*ends) for ends in pairwise([*starts, len(values)])]


def _repeat_key(user: int, ad: str) -> int:
    return xxhash.xxh3_64_intdigest(ad.encode(), user) & ~_OWNER | user & _OWNER | 1 << 32


class Ledger:
    """One thread at a time may `fold`. Auctions read `days` meanwhile, and reports take the `lock`."""

    def __init__(self) -> None:
        self.lock, self.position = threading.Lock(), 0
        self.days: dict[int, Day] = {}  # By the local date, as days since 1970.
        self._closed: dict[int, bytes] = {}
        self._lean_before = NEVER  # Earlier days keep no single charges.
        self._join, self._shown, self._base = LabelJoin(), Records(np.zeros(0, Shown)), 0
        self._clicked = HashTable(Clicked, Scope.ENTITY, CLICK_MEMORY)
        self._repeats = HashTable(Stamp, Scope.USER, REPEAT_WINDOW)

    def load(self, journal: Journal) -> None:
        """Take the journal's stored ledger, unless this one is further on."""
        notes = journal.notes()
        try:
            if journal.snapshots(LEDGERS).get(LEDGER, -1) > self.position:
                self._restore(journal.read_snapshot(LEDGER, LEDGERS))
        except UnavailableError:
            raise
        except UserError as error:
            if notes.get("trimmed") or notes.get("scrubbed"):
                raise UserError(f"{error} It holds spend that the journal no longer does: restore a backup.") from error
            logger.warning("%s Spend is counted anew from the journal.", error)
        if self.position < notes.get("trimmed", 0):
            logger.warning("Spend is counted from the oldest event that the journal still has.")
        self.position = max(self.position, notes.get("trimmed", 0))

    def fold(self, entries: Sequence[Entry]) -> None:
        wanted = (entry for entry in entries if type(entry) in (Page, Click, Conversion, Forget, Refund))
        with self.lock:
            for kind, alike in groupby(
                wanted, lambda entry: Page if type(entry) in (Click, Conversion) else type(entry)
            ):
                run: list[Any] = list(alike)
                if kind is Page:
                    self._fold_traffic(run)
                elif kind is Refund:
                    self._refund([key for entry in run for key in entry.keys])
                else:
                    self._forget(np.array([entry.user for entry in run], u64))

    def are_charged(self, keys: Sequence[int]) -> list[bool]:
        with self.lock:
            return [found is not None and found[1]["amount"] > 0 for found in map(self._find, keys)]

    def all_days(self, first: int = NEVER, last: int = -NEVER) -> Iterator[tuple[int, Day]]:
        for number in sorted(number for number in (*self.days, *self._closed) if first <= number <= last):
            yield number, self.days.get(number) or Day.unpacked(self._closed[number])

    @property
    def _now(self) -> int:
        return self._join.read("now")

    def _day(self, number: int) -> Day:
        """To change."""
        if number not in self.days:
            self.days[number] = Day.unpacked(self._closed.pop(number)) if number in self._closed else Day()
        return self.days[number].changing()

    def _fold_traffic(self, entries: list[Any]) -> None:
        """Where a sale stands among them changes nothing."""
        sales = [entry for entry in entries if type(entry) is Conversion]
        if entries := [entry for entry in entries if type(entry) is not Conversion]:
            self._fold_pages_and_clicks(entries)
        for sale, key in zip(sales, sale_keys(sales).tolist() if sales else (), strict=True):
            self._hear_sale(sale, key)

    def _fold_pages_and_clicks(self, entries: list[Any]) -> None:
        arrivals, before = arrivals_of(entries), self._now
        events, taken = self._join.join(arrivals)
        is_page = arrivals.records["kind"] == PAGE
        pages = list(compress(entries, taken & is_page))
        clock = np.maximum.accumulate(np.maximum(events["time"], before))
        keys = arrivals.keys[taken[is_page].repeat(arrivals.records["value"][is_page].astype(int))]
        if pages:
            self._show(pages, keys, clock[events["kind"] == PAGE], before)
        is_click = events["kind"] == CLICK
        clicks, clock = events[is_click], clock[is_click]
        shown, counts = self._shown.array.take(clicks["row"] - self._base), clicks["value"].astype(np.int64)
        for run in _runs_of(shown["day"]):
            self._charge(shown[run], counts[run], clicks["time"][run].copy(), clock[run])

    def _show(self, pages: list[Page], keys: np.ndarray, times: np.ndarray, before: int) -> None:
        shown, counts = self._room_for(len(keys), before), [page.count for page in pages]
        shown["key"], shown["shown_at"] = keys, times.repeat(counts)
        shown["user"] = hash_ids([page.first("user") for page in pages]).repeat(counts)
        shown["time"] = np.repeat([page.time for page in pages], counts)
        days, since_midnight = np.divmod([page.local_time for page in pages], DAY)
        shown["day"] = days.repeat(counts)
        prices = [price or 0 for page in pages for price in page.click_prices]
        shown["price"] = np.rint(np.clip(prices, 0, MAX_MONEY) * MICROS)
        shown["budget"] = [budget for page in pages for budget in page.budgets or [NO_BUDGET] * page.count]
        for field, name in ("bid", "bid"), ("pconversion", "pconversion"), ("value", "pconversion_value"):
            shown[field] = numbers_of(pages, name, 0)
        shown["payer"], costs = payers_of(named_ids(pages)), shown["price"] * numbers_of(pages, "pclick", USUAL_PCLICK)
        is_paced = (shown["budget"] != NO_BUDGET) & (shown["price"] > 0)
        impressions = np.full(len(keys), numbers_of(pages, "impressions", 1), np.int64)
        cells = (column.split(CELL_END) for column in joined_columns(pages, NAMES))
        names = list(map(CELL_END.join, zip(*cells, repeat(""))))
        for run, rows in zip(_runs_of(days), _runs_of(shown["day"]), strict=True):
            day = self._day(int(days[run.start]))
            for period in (since_midnight[run] * PERIODS // DAY).tolist():
                day.pages[period] += 1
            shown["line"][rows] = day.lines_of(names[rows])
            np.add.at(day.lines.array["impressions"], shown["line"][rows], impressions[rows])
            day.accounts.expect(*(part[rows][is_paced[rows]] for part in (shown["payer"], shown["time"], costs)))

    def _room_for(self, count: int, now: int) -> np.ndarray:
        if self._shown.count + count > len(self._shown.array):
            self._drop_unclickable(now)
        first = self._shown.extend(count)
        return self._shown.array[first : first + count]

    def _drop_unclickable(self, now: int) -> None:
        gone = int(self._shown.values["shown_at"].searchsorted(now - CLICKS.window))
        self._shown, self._base = Records(self._shown.values[gone:]), self._base + gone

    def _charge(self, shown: np.ndarray, counts: np.ndarray, times: np.ndarray, clock: np.ndarray) -> None:
        day = self._day(int(shown["day"][0]))
        each = zip(shown["user"].tolist(), shown["line"].tolist(), strict=True)
        keys = np.array([user and _repeat_key(user, day.name_of(line)[-1]) for user, line in each], u64)
        tables = (table.reserve(len(shown), clock[0]) for table in (self._repeats, self._clicked))
        charge_clicks(Clicks(shown, counts, times, clock, keys), *day.with_room(len(shown)), *tables)

    def _hear_sale(self, sale: Conversion, key: int) -> None:
        if not (entry := self._clicked.entry(key, self._now))["sales"]:
            entry["sales"], entry["sold_at"], entry["window"] = 1, sale.time, sale.window
            entry["value"], entry["stamp"] = micros(sale.value or 0), entry["stamp"] if entry["charge"] else sale.time
            if is_sold.py_func(entry):  # It is booked on the day of its click.
                self._day(int(entry["day"])).add_sale(int(entry["charge"]) - 1, int(entry["value"]))

    def _find(self, key: int) -> tuple[Day, np.void, int] | None:
        if (entry := self._clicked.living(key, self._now)) is None or not entry["charge"]:
            return None
        day, at = self._day(int(entry["day"])), int(entry["charge"]) - 1
        return day, day.charges.array[at], at

    def _refund(self, keys: list[int]) -> None:
        for day, _, at in filter(None, map(self._find, keys)):
            day.refund(at)

    def _forget(self, users: np.ndarray) -> None:
        """What they were charged for stays, with nothing that leads back to them."""
        self._repeats.forget(users)
        ids = self._shown.values["user"]
        ids[np.isin(ids, users)] = 0

    def state(self, reach: int) -> State:
        """Single charges are kept while a sale may come, and for the pages after `reach`, which `export` has."""
        with self.lock:
            now = self._now
            self._drop_unclickable(now)
            for number, day in list(self.days.items()):
                if number < now // DAY - OPEN_DAYS:
                    self._closed[number] = day.packed()
                    del self.days[number]
                elif number < now // DAY - 2:
                    day.rest()
            kept_from = min(reach, now - MAX_WINDOW_DAYS * DAY) // DAY - 3
            for number in sorted(number for number in self._closed if self._lean_before <= number < kept_from):
                self._closed[number], self._lean_before = (
                    Day.unpacked(self._closed[number]).without_charges(),
                    number + 1,
                )
            days = {"open": {n: day.packed() for n, day in self.days.items()}, "closed": self._closed}
            return {
                "place": {"position": self.position, "base": self._base, "lean_before": self._lean_before},
                "days": {
                    kind: {str(n): np.frombuffer(day, np.uint8) for n, day in each.items()}
                    for kind, each in days.items()
                },
                "rows": {"shown": self._shown.values.copy(), "join": self._join.state()},
                "clicks": {"clicked": self._clicked.state(now), "repeats": self._repeats.state(now)},
            }

    def _restore(self, state: State) -> None:
        place, days = state["place"], state["days"]
        with self.lock:
            self.position, self._base, self._lean_before = place["position"], place["base"], place["lean_before"]
            self.days = {int(number): Day.unpacked(day.tobytes()) for number, day in days["open"].items()}
            self._closed = {int(number): day.tobytes() for number, day in days["closed"].items()}
            self._shown = Records(conform(state["rows"]["shown"], Shown).copy())
            self._join.restore(state["rows"]["join"])
            self._clicked.restore(state["clicks"]["clicked"])
            self._repeats.restore(state["clicks"]["repeats"])
