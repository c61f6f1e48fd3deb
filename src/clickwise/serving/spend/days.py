"""One day's books. A click belongs to the day of its page."""

from array import array
from compression import zstd
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import polars as pl

from clickwise.kernels.jit import inlined
from clickwise.kernels.record import Record, i8, u8
from clickwise.kernels.simd import aligned
from clickwise.schema.money import MICROS
from clickwise.serving.journal.entries import CELL_END
from clickwise.serving.spend.accounts import Account, Accounts
from clickwise.state.stores import conform
from clickwise.state.table import Places

NAMES = ("advertiser", "campaign", "ad")
PERIODS = 48  # Of a day, for its traffic curve.


class Line(Record):
    """Of one ad. Money is in millionths."""

    impressions: i8
    clicks: i8
    charged_clicks: i8
    spend: i8
    conversions: i8
    conversion_value: i8


class Charge(Record):
    key: u8  # Of the page and the ad.
    time: i8  # The page's.
    payer: u8
    line: i8
    clicks: i8  # Those that were charged.
    amount: i8


class Books(NamedTuple):
    """A day, as a kernel takes it."""

    lines: np.ndarray  # Line
    charges: np.ndarray  # Charge
    accounts: Places


@inlined
def add_to_charge(charge: Any, line: Any, account: Any, clicks: int, amount: int) -> None:
    """Python calls this and `add_sale` too, so they read fields by name."""
    charge["clicks"], charge["amount"] = charge["clicks"] + clicks, charge["amount"] + amount
    line["charged_clicks"], line["spend"] = line["charged_clicks"] + clicks, line["spend"] + amount
    account["charged_clicks"], account["spend"] = account["charged_clicks"] + clicks, account["spend"] + amount


@inlined
def add_sale(line: Any, account: Any, value: int) -> None:
    line["conversions"], line["conversion_value"] = line["conversions"] + 1, line["conversion_value"] + value
    account["sales"], account["value"] = account["sales"] + 1, account["value"] + value / MICROS


class _Stored(msgspec.Struct):
    """The large parts are compressed where they lie, since no other thread runs while bytes are copied."""

    names: bytes
    lines: bytes
    charges: bytes
    accounts: bytes
    schemas: tuple[list[tuple[str, str]], ...]
    pages: list[int]


class Records:
    """An array to add to."""

    def __init__(self, values: np.ndarray) -> None:
        self.array, self.count = values, len(values)

    def extend(self, count: int) -> int:
        """Gives the place of the first of so many blank records."""
        if self.count + count > len(self.array):
            grown = aligned(2 * (self.count + count), self.array.dtype)
            grown.view(np.uint8)[: self.array.nbytes] = self.array.view(np.uint8)
            self.array = grown
        self.count += count
        return self.count - count

    @property
    def values(self) -> np.ndarray:
        return self.array[: self.count]


class Day:
    """`pages` counts those of each period."""

    def __init__(self) -> None:
        self.lines, self.charges = Records(np.zeros(0, Line)), Records(np.zeros(0, Charge))
        self.accounts, self.pages = Accounts(), [0] * PERIODS
        self._names, self._packed = bytearray(), b""
        self._starts = array("q", [0])  # Of each line's name, while there is an index.
        self._index: list[dict[str, int]] = []  # In pieces, since no thread runs while a dictionary grows.

    def changing(self) -> Self:
        self._packed = b""
        return self

    def rest(self) -> None:
        """Let go of what only new pages need."""
        while self._index:
            self._index.pop()
        self._starts = array("q", [0])

    def _wake(self) -> None:
        self._index, cells = [{} for _ in range(32)], self._names.decode().split(CELL_END)
        for line in range(self.lines.count):
            name = CELL_END.join([*cells[3 * line : 3 * line + 3], ""])
            self._index[hash(name) & 31][name] = line
            self._starts.append(self._starts[-1] + len(name.encode()))

    def name_of(self, line: int) -> list[str]:
        if not self._index:
            self._wake()
        return self._names[self._starts[line] : self._starts[line + 1] - 1].decode().split(CELL_END)

    def lines_of(self, names: list[str]) -> list[int]:
        """Each name is the three NAMES, each with a NUL after it."""
        if not self._index:
            self._wake()
        lines = []
        for name in names:
            if (line := (piece := self._index[hash(name) & 31]).get(name)) is None:
                line = piece[name] = len(self._starts) - 1
                self._names += name.encode()
                self._starts.append(len(self._names))
            lines.append(line)
        self.lines.extend(len(self._starts) - 1 - self.lines.count)
        return lines

    def with_room(self, charges: int) -> tuple[Books, int]:
        """The books with so many more blank charges, and the place of the first."""
        first = self.charges.extend(charges)
        return Books(self.lines.array, self.charges.array, self.accounts.with_room(charges)), first

    def refund(self, at: int) -> None:
        charge = self.charges.array[at]
        add_to_charge.py_func(charge, *self._totals_of(charge), -charge["clicks"], -charge["amount"])

    def add_sale(self, at: int, value: int) -> None:
        add_sale.py_func(*self._totals_of(self.charges.array[at]), value)

    def _totals_of(self, charge: np.void) -> tuple[np.void, np.void]:
        return self.lines.array[charge["line"]], self.accounts.of(charge["payer"])

    def without_charges(self) -> bytes:
        self.charges = Records(np.zeros(0, Charge))
        return self.changing().packed()

    def table(self) -> pl.DataFrame:
        cells = pl.Series([self._names.decode()]).str.split(CELL_END).explode().head(-1).replace("", None)
        names = {name: cells.gather_every(len(NAMES), at) for at, name in enumerate(NAMES)}
        return pl.DataFrame(names | {name: self.lines.values[name] for name in Line.fields})

    def packed(self) -> bytes:
        if not self._packed:
            books = self.lines.values, self.charges.values, self.accounts.state(0)["entries"]
            parts: Any = self._names, *(book.view(np.uint8) for book in books)
            schemas: Any = tuple(book.dtype.descr for book in books)
            names, lines, charges, accounts = (zstd.compress(part, 1) for part in parts)
            self._packed = msgspec.msgpack.encode(_Stored(names, lines, charges, accounts, schemas, self.pages))
        return self._packed

    @classmethod
    def unpacked(cls, packed: bytes) -> Self:
        stored, day = msgspec.msgpack.decode(packed, type=_Stored), cls()
        parts = zip(
            (stored.lines, stored.charges, stored.accounts), stored.schemas, (Line, Charge, Account), strict=True
        )
        lines, charges, accounts = (
            conform(np.frombuffer(zstd.decompress(data), schema), record).copy() for data, schema, record in parts
        )
        day.lines, day.charges, day.pages = Records(lines), Records(charges), stored.pages
        day.accounts.restore({"entries": accounts, "payload": np.empty((len(accounts), 0), np.float32)})
        day._names, day._packed = bytearray(zstd.decompress(stored.names)), packed
        return day
