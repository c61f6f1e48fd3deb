"""What the journal holds: checked events with canonical values, which any model can fold."""

from collections.abc import Sequence

import msgspec

from clickwise.schema.roles import SECOND

CELL_END = "\0"


class Page(msgspec.Struct, tag=0, array_like=True, gc=False):
    """A page of `count` ads, column by column. A request to score is held in this form too."""

    page: str
    time: int
    count: int
    shared: dict[str, str]  # Values that hold for every ad.
    texts: dict[str, str]  # A value for each ad, joined by NULs, with "" for a missing one.
    numbers: dict[str, Sequence[float | None]]
    positions: Sequence[int | None] | None = None
    looked_up: tuple[str, ...] = ()  # The fields that side tables were asked for.
    vectors: dict[str, Sequence[bytes | None]] = {}  # One for each ad, or one for all.
    # What the ledger needs, as the server that took the page saw it.
    utc_offset: int = 0  # Seconds.
    budgets: Sequence[int] | None = None  # The daily budget of each ad's payer.
    # Those of `texts` that came with a value for every ad, still apart. The journal does without them.
    whole: dict[str, Sequence[str]] = {}

    @property
    def local_time(self) -> int:
        return self.time + self.utc_offset * SECOND

    @property
    def click_prices(self) -> Sequence[float | None]:
        return self.numbers.get("click_price") or self.numbers.get("price") or [None] * self.count

    @property
    def shared_characters(self) -> int:
        """Counted once for each ad."""
        return self.count * sum(map(len, self.shared.values()))

    def first(self, field: str) -> str:
        return self.texts[field].partition(CELL_END)[0] if field in self.texts else self.shared.get(field, "")

    def cells(self, field: str) -> Sequence[str]:
        if field in self.whole:
            return self.whole[field]
        return self.texts[field].split(CELL_END) if field in self.texts else [self.shared.get(field, "")] * self.count

    def columns(self, fields: Sequence[str]) -> list[str]:
        """For each field, the ads' values, joined by NULs."""
        texts, shared, others = self.texts, self.shared, self.count - 1
        return [
            texts[field] if field in texts else (value := shared.get(field, "")) + (CELL_END + value) * others
            for field in fields
        ]

    def vector_cells(self, field: str) -> Sequence[bytes | None]:
        cells = self.vectors.get(field, [None])
        return [cells[0]] * self.count if len(cells) == 1 else cells

    def fill_vectors(self, field: str, others: Sequence[bytes | None]) -> None:
        """Vectors that the page has already stay."""
        cells = [own or other for own, other in zip(self.vector_cells(field), others, strict=True)]
        if any(cells):
            self.vectors[field] = cells[:1] if cells.count(cells[0]) == len(cells) else cells

    def take(self, ads: Sequence[int]) -> Page:
        """The page of these ads alone, in this order."""
        texts = {field: CELL_END.join(map(self.cells(field).__getitem__, ads)) for field in self.texts}
        numbers: dict[str, Sequence[float | None]] = {
            field: [values[ad] for ad in ads] for field, values in self.numbers.items()
        }
        positions = self.positions and [self.positions[ad] for ad in ads]
        page = Page(self.page, self.time, len(ads), self.shared, texts, numbers, positions, self.looked_up)
        for field in self.vectors:
            page.fill_vectors(field, list(map(self.vector_cells(field).__getitem__, ads)))
        return page

    def display_order(self) -> list[int] | None:
        """The ads by position, as a log's are, with those that have none last. None if they stand so already."""
        if not self.positions:
            return None
        keys = [2**31 if position is None else position for position in self.positions]
        return None if keys == sorted(keys) else sorted(range(self.count), key=keys.__getitem__)


def joined_columns(pages: Sequence[Page], fields: Sequence[str]) -> list[str]:
    """For each field, the values of all the pages' ads, joined by NULs. Without pages there are no columns."""
    if len(pages) == 1:
        return pages[0].columns(fields)
    return list(map(CELL_END.join, zip(*[page.columns(fields) for page in pages], strict=True)))


class Click(msgspec.Struct, tag=1, array_like=True, gc=False):
    page: str
    time: int
    ad: str
    value: float = 1.0  # Clicks, on a row of merged impressions.


class Dwell(msgspec.Struct, tag=2, array_like=True, gc=False):
    page: str
    time: int
    ad: str
    value: float  # Seconds.


class Forget(msgspec.Struct, tag=3, array_like=True, gc=False):
    """A user's deletion. It holds the hash of the id, and the time of the latest event before it."""

    user: int
    time: int


class AdVector(msgspec.Struct, tag=4, array_like=True, gc=False):
    """An ad's vector, for all the pages after it."""

    field: str
    time: int
    ad: str
    cell: bytes


class Refund(msgspec.Struct, tag=5, array_like=True, gc=False):
    """Clicks that a model's traffic guard found invalid, each by the key of its page and ad."""

    keys: list[int]
    time: int


class Conversion(msgspec.Struct, tag=6, array_like=True, gc=False):
    """A sale. It counts if it is its click's first, and within `window` of it."""

    page: str
    time: int
    ad: str
    value: float | None
    window: int


Entry = Page | Click | Dwell | Forget | AdVector | Refund | Conversion
encode_entry = msgspec.msgpack.Encoder().encode
decode_entry = msgspec.msgpack.Decoder(Entry).decode
