"""From request bodies to canonical pages and events, by the rules that a log's values follow."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple

from clickwise.errors import UserError
from clickwise.schema import values
from clickwise.schema.config import LogConfig
from clickwise.schema.times import MAX_FUTURE, from_iso, iso_time, now, zone_named
from clickwise.serving.decoding import RequestDecoder, TooLargeError, decode
from clickwise.serving.doubtful import DoubtfulStrings
from clickwise.serving.journal.entries import CELL_END, Click, Conversion, Dwell, Entry, Page
from clickwise.serving.schemas import (
    LISTED_PRICE,
    MAX_SHARED_CHARACTERS,
    ClickEvent,
    ConversionEvent,
    DwellEvent,
    Kind,
    RequestSchemas,
)

Doubtful = frozenset[str]  # Of a body's strings, all but these are canonical as they are.
OUTCOME_EVENTS = ClickEvent, DwellEvent, ConversionEvent


class RequestParser:
    def __init__(
        self, config: LogConfig, kinds: Mapping[str, Kind], vector_sizes: Mapping[str, int] | None = None
    ) -> None:
        self._vector_sizes = vector_sizes or {}
        self._of_page = ("user", "session") if config.has_sessions else ("user",)
        self.schemas, self.kinds = RequestSchemas(kinds, config.numeric), kinds
        self.multi = tuple(name for name, kind in kinds.items() if kind == "multi")
        retired = tuple(name for name in self.multi if name not in config.multi)
        self._config = msgspec.structs.replace(config, multi=config.multi + retired)
        self._zone = zone_named(config.time_zone)
        self._unknown = {name: values.unknown_values(config, name) for name in (*self.schemas.ad_fields, "page")}
        self._doubtful = DoubtfulStrings(frozenset().union(*self._unknown.values()))
        self._unknown_numbers = {name: values.unknown_numbers(unknown) for name, unknown in self._unknown.items()}
        self._known = (*self.schemas.ad_fields, "ads", "time", "page", "slots", "threshold", "reserve", "exclude")
        self._decoders = {kind: RequestDecoder(self.schemas, kind).decode for kind in ("predict", "auction", "events")}
        self.position = lru_cache(4096, typed=True)(self._position)

    def decode(self, kind: str, body: bytes) -> tuple[Any, Doubtful]:
        """A request, and those of its strings that may need cleaning."""
        return decode(self._decoders[kind], body, self._known), self._doubtful.of(body)

    def text(self, field: str, value: Any, doubtful: Doubtful | None = None) -> str:
        """`doubtful` are those of the body that the value is from."""
        if type(value) is str and doubtful is not None and value not in doubtful and field not in self.multi:
            return value
        return values.field_text(value, field, self._config, self._unknown[field]) or ""

    def time(self, text: str | None) -> int:
        if text is None:
            return now()
        try:
            return from_iso(text, self._zone)
        except ValueError:
            raise UserError(f"'time' must be ISO 8601, like 2026-03-04T15:30:00Z, not {values.quoted(text)}.") from None

    def page(self, request: Any, doubtful: Doubtful, count: int | None = None, *, is_event: bool = False) -> Page:
        """The page of a request's ads, or one of `count` ads that have only the top level's values."""
        ads = request.ads or ()
        page = Page("", self.time(request.time), len(ads) if count is None else count, {}, {}, {})
        texts = page.texts
        if request.page is not None:
            page.page = self.text("page", request.page, doubtful)
        if ads:
            columns = zip(*map(astuple, ads), strict=True)
            for field, column in zip(ads[0].texts, columns, strict=False):
                if column[0] != "" or column != ("",) * len(ads):
                    cells, texts[field] = self._column(field, column, doubtful)
                    if all(cells) and field not in self._of_page:
                        page.whole[field] = cells
            for field, column in zip(ads[0].others, columns, strict=True):
                if column[0] is not None or column != (None,) * len(ads):
                    self._add_numbers(page, field, column, is_event)
        for field, value in zip(request.top_fields, astuple(request), strict=False):
            if value is None:
                continue
            if self.kinds.get(field, "number") in ("number", "vector"):
                self._add_numbers(page, field, (value,) * page.count, is_event)
            elif text := self.text(field, value, doubtful):
                if field in texts:
                    texts[field] = CELL_END.join(cell or text for cell in page.cells(field))
                else:
                    page.shared[field] = text
        for field in self._of_page:
            if field in texts:
                if len(ids := {*texts.pop(field).split(CELL_END)}) > 1:
                    raise UserError(f"'{field}' differs between ads, and a page has one. Give it at the top level.")
                if id_ := ids.pop():
                    page.shared[field] = id_
        if not is_event:
            _check_shared(page.shared_characters)
        return page

    def events(self, body: bytes, *, needs_ad: bool) -> tuple[list[Entry], int]:
        """A batch as journal entries, and its number of events. One bad event refuses it all."""
        (request, doubtful), latest = self.decode("events", body), now() + MAX_FUTURE
        entries: list[Entry] = []
        for index, event in enumerate(request.events):
            try:
                entry = self._entry(event, doubtful, needs_ad)
                if entry is not None and entry.time > latest:
                    raise UserError(f"'time' is {iso_time(entry.time)}, more than an hour ahead of the server's clock.")
            except UserError as error:
                raise UserError(f"events[{index}]: {error} No event of the batch was taken.") from None
            if entry is not None:
                entries.append(entry)
        _check_shared(sum([entry.shared_characters for entry in entries if isinstance(entry, Page)]))
        return entries, len(request.events)

    def _entry(self, event: Any, doubtful: Doubtful, needs_ad: bool) -> Entry | None:
        """None for an event that says nothing: a page without ads, or an unknown dwell."""
        if not (page_id := self.text("page", event.page, doubtful)):
            raise UserError("'page' is empty. Give each page an id of its own.")
        if not isinstance(event, OUTCOME_EVENTS):
            page = self.page(event, doubtful, is_event=True)
            if "conversion_value" in page.numbers and "conversion_value" not in self._config.listed:
                page.numbers["pconversion_value"] = page.numbers.pop("conversion_value")  # The name is the outcome's.
            if "price" in self._config.numeric:
                _restore_listed_prices(page)
            if event.model is not None and "model" not in self.kinds:
                page.shared["model"] = values.field_text(event.model, "model", self._config, frozenset()) or ""
            order = page.display_order()
            return None if not page.count else page.take(order) if order else page
        if not (ad := self.text("ad", event.ad, doubtful)) and needs_ad:
            raise UserError("'ad' is missing.")
        if isinstance(event, ClickEvent):
            return Click(page_id, self.time(event.time), ad, event.click)
        if isinstance(event, ConversionEvent):
            return Conversion(page_id, self.time(event.time), ad, event.value, self._config.conversion_window)
        if event.dwell is None or event.dwell in self._unknown_numbers["dwell"]:
            return None
        return Dwell(page_id, self.time(event.time), ad, event.dwell)

    def _column(self, field: str, column: tuple[Any, ...], doubtful: Doubtful) -> tuple[Sequence[str], str]:
        """Its canonical cells, apart and joined."""
        if field not in self.multi and (not doubtful or doubtful.isdisjoint(column)):
            try:
                return column, CELL_END.join(column)
            except TypeError:
                if {*map(type, column)} == {int} and self._unknown[field].isdisjoint(cells := [*map(str, column)]):
                    return cells, CELL_END.join(cells)
        cells = [self.text(field, cell, doubtful) for cell in column]
        return cells, CELL_END.join(cells)

    def _add_numbers(self, page: Page, field: str, column: Sequence[Any], is_event: bool) -> None:
        """Values that the page has already, from its ads, stay."""
        if field == "position":
            page.positions = merged(page.positions, list(map(self.position, column)))
        elif self.kinds.get(field) == "vector":
            distinct = {id(numbers): numbers for numbers in column}  # One from the top level is there for each ad.
            cells = {key: self._vector(field, numbers) for key, numbers in distinct.items()}
            page.fill_vectors(field, [cells[id(numbers)] for numbers in column])
        elif field not in self.kinds:  # An outcome.
            if is_event:
                raise UserError(
                    f"'{field}' does not belong in a page. Send each click, dwell and conversion as its own event."
                )
        else:
            if unknown := self._unknown_numbers[field]:
                column = [None if value in unknown else value for value in column]
            if is_event:
                column = [value if value is None else float(value) for value in column]
            page.numbers[field] = merged(page.numbers.get(field), column)

    def _vector(self, field: str, numbers: Sequence[float] | None) -> bytes | None:
        if not numbers:
            return None
        if len(numbers) != (size := self._vector_sizes.get(field, len(numbers))):
            raise UserError(f"'{field}' {values.wrong_size(len(numbers), size)}")
        return np.array(numbers, values.VECTOR_TYPE).tobytes()

    def _position(self, value: str | int | None) -> int | None:
        try:
            return values.parse_position(text) if (text := self.text("position", value)) else None
        except UserError as error:
            raise UserError(f"'position': {error}") from None


def _restore_listed_prices(page: Page) -> None:
    """An auction's reply has the price of a click twice, and the feature under another name."""
    numbers, none = page.numbers, [None] * page.count
    each = zip(
        numbers.get("price", none),
        numbers.setdefault("click_price", none),
        numbers.pop(LISTED_PRICE, none),
        strict=True,
    )
    numbers["price"] = [listed if price == cost or listed is not None else price for price, cost, listed in each]


def merged(own: Sequence[Any] | None, others: Sequence[Any]) -> Sequence[Any]:
    """`own`, with its gaps filled from `others`."""
    return others if own is None else [b if a is None else a for a, b in zip(own, others, strict=True)]


def _check_shared(characters: int) -> None:
    if characters > MAX_SHARED_CHARACTERS:
        raise TooLargeError(
            f"Top-level text, counted once for each ad, passes the limit of {MAX_SHARED_CHARACTERS:,} characters."
        )
