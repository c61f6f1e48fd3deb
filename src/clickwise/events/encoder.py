"""From the values in a file or a request to the rows that kernels read."""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial

import numpy as np
import polars as pl

from clickwise.events.ad_vectors import AdVectors
from clickwise.events.layout import NO_POSITION, RowLayout
from clickwise.events.records import Facts, Rows
from clickwise.events.text import CELL_END, alphabet_of, caseless, hash_cells, hash_joined, normalise
from clickwise.kernels.jit import fixed_kernel
from clickwise.kernels.scalar import count_under, mix, u64
from clickwise.schema.roles import DEFAULTS, VALUE_SEPARATOR

QUANTILES = 16
Numbers = Mapping[str, np.ndarray | float]  # Those of an encoder's `usual_numbers` that any row has.
_USUAL_FACTS = np.array([tuple(DEFAULTS.get(name, 0) for name in Facts.fields)], Facts)


@fixed_kernel
def _rank(knots: np.ndarray, values: np.ndarray, numbers: np.ndarray, ids: np.ndarray) -> None:
    """Each value's rank among the training values, from 0 to 1, and its quantile as an id."""
    first, last = ids.shape[1] - len(knots), knots.shape[1] - 1
    for field in range(len(knots)):
        for row in range(len(ids)):
            value = values[field, row]
            if math.isnan(value):
                numbers[row, field], ids[row, first + field] = np.nan, 0
                continue
            under, over = count_under(knots[field], value, False), count_under(knots[field], value, True)
            if under < over or under == 0 or under > last:
                place = (under + over - 1) / 2
            else:
                low, high = knots[field, under - 1] / 2, knots[field, under] / 2  # Halved, so that no gap overflows.
                place = under - 1 + (value / 2 - low) / (high - low)
            numbers[row, field] = place / last
            ids[row, first + field] = 2 + math.floor(max(place, 0) * QUANTILES / last)


@fixed_kernel
def _sort_terms(first: int, count: int, ids: np.ndarray, spans: np.ndarray, terms: np.ndarray) -> None:
    """Of the first `count` split fields, whose ids start at `first`. Each cell's id then follows from that order."""
    for row in range(len(ids)):
        for field in range(count):
            start, stop = spans[row, field, 0], spans[row, field, 1]
            if stop - start > 1:
                whole = u64(0)
                for at in range(start + 1, stop):  # Lists are short.
                    while at > start and terms[at - 1] > terms[at]:
                        terms[at - 1], terms[at], at = terms[at], terms[at - 1], at - 1
                for term in terms[start:stop]:
                    whole = mix(whole, u64(term))
                ids[row, first + field] = whole


class Encoder:
    def __init__(self, layout: RowLayout) -> None:
        self.layout = layout
        self.string_fields = layout.plain + layout.split_fields
        separators = CELL_END * len(layout.plain) + VALUE_SEPARATOR * len(layout.multi) + " " * len(layout.text)
        own: dict[str, Callable[[str], str]] = dict.fromkeys(layout.caseless, caseless)
        own |= dict.fromkeys(layout.text, normalise)
        spellings = [own.get(field, str) for field in self.string_fields]
        alphabets = b"".join(map(alphabet_of, spellings, separators))
        self._alphabets = np.frombuffer(alphabets, np.uint8).reshape(-1, 256)
        self._respelt = [(at, spelling) for at, spelling in enumerate(spellings) if spelling is not str]
        self.knots = np.array(list(layout.knots.values()) or np.empty((0, 2)), np.float64)
        self.usual_numbers: dict[str, float] = dict.fromkeys(layout.knots, np.nan) | DEFAULTS  # For a row with none.
        self._field_count, self._split_count = len(layout.fields), len(layout.split_fields)
        self.slot = lru_cache(4096)(self._slot)
        self.ad_vectors = {field: AdVectors(each.size) for field, each in layout.vectors.items() if each.of_ad}
        self._components = sum(projection.width for projection in layout.vectors.values())

    def encode(self, facts: np.ndarray, columns: list[str], numbers: Numbers) -> Rows:
        """Rows that still lack their vectors."""
        text = self.text_of(columns) if len(facts) else b""
        rows = self.blank_rows(facts, len(text))
        return rows._replace(terms=rows.terms[: self.fill(rows, text, numbers)])

    def text_of(self, columns: list[str]) -> bytes:
        """Each of `columns` is the values of one of `string_fields`, joined by NULs, with "" for a missing one."""
        cells = [*columns, ""]
        for at, spelling in self._respelt:
            if not cells[at].isascii():
                cells[at] = spelling(cells[at])
        return CELL_END.join(cells).encode()

    def blank_rows(self, facts: np.ndarray, text_bytes: int) -> Rows:
        count = len(facts)
        return Rows(
            facts,
            np.empty((count, self._field_count), np.uint64),
            np.empty((count, len(self.knots)), np.float32),
            np.empty((count, self._split_count, 2), np.int32),
            np.empty(text_bytes // 2 + 1, np.uint32),
            np.zeros((count, self._components), np.float32),
        )

    def fill(self, rows: Rows, text: bytes, numbers: Numbers) -> int:
        """Gives the number of terms."""
        layout, (facts, ids, ranks, spans, terms, _) = self.layout, rows
        if (term_count := hash_cells(text, self._alphabets, ids, spans, terms)) < 0:
            raise ValueError("A value holds a NUL, or a column has the wrong number of values.")
        if layout.sorts_multi and layout.multi:
            _sort_terms(len(layout.plain), len(layout.multi), ids, spans, terms)
        if layout.knots and len(facts):
            values = np.empty((len(self.knots), len(facts)))
            for index, field in enumerate(layout.knots):
                values[index] = numbers.get(field, np.nan)
            _rank(self.knots, values, ranks, ids)
        for name in numbers:
            if name in DEFAULTS:
                facts[name] = numbers[name]
        return term_count

    def add_vectors(self, rows: Rows, cells_of: Callable[[str], Sequence[bytes | None]], *, shown: bool) -> None:
        """Set each row's components. An ad's vector is remembered from rows that are `shown`, which come in order."""
        first = 0
        for field, projection in self.layout.vectors.items():
            cells = cells_of(field)
            if known := self.ad_vectors.get(field):
                cells = (known.fold if shown else known.peek)(
                    rows.ids[:, self.layout.fields.index("ad")].tolist(), cells
                )
            rows.vectors[:, first : first + projection.width] = projection.components(cells)
            first += projection.width

    def no_rows(self) -> Rows:
        return self.encode(np.empty(0, Facts), [""] * len(self.string_fields), {})

    def _slot(self, placement: str | None, position: int | None) -> int:
        """The slot of a position: the top one for none, and the nearest above for one that training never saw."""
        slots = self.layout.slots
        known = [index for index, slot in enumerate(slots) if slot[0] == placement]
        known = known or [index for index, slot in enumerate(slots) if slot[0] == ""]
        positions = [slots[index][1] for index in known]
        return known[max(bisect_right(positions, NO_POSITION if position is None else position) - 1, 0)]


def encode_frame(encoder: Encoder, frame: pl.DataFrame, *, shown: bool = False) -> Rows:
    """The rows of a canonical frame. A field that it lacks is missing in every row."""
    count, present = len(frame), [field for field in (*encoder.string_fields, "page") if field in frame.columns]
    joined = frame.select(pl.col(field).fill_null("").str.join(CELL_END) for field in present)
    columns = [joined[field][0] if field in present else CELL_END * (count - 1) for field in encoder.string_fields]
    numbers = {name: frame[name].to_numpy() for name in encoder.usual_numbers if name in frame.columns}
    rows = encoder.encode(_USUAL_FACTS.repeat(count), columns, numbers)
    encoder.add_vectors(rows, partial(_vector_cells, frame), shown=shown)
    rows.facts["time"] = column(frame, "time", 0)
    if "page" in present:
        rows.facts["page"] = hash_joined(joined["page"][0], count)
    rows.facts["slot"] = slots_at(encoder, frame)
    rows.facts["top_slot"] = slots_at(encoder, frame.drop("position", strict=False))
    if "position" in frame.columns and encoder.layout.has_positions:
        rows.facts["positioned"] = frame["position"].is_not_null().to_numpy()
    return rows


def _vector_cells(frame: pl.DataFrame, field: str) -> list[bytes | None]:
    """Rows with one vector share its bytes."""
    if field not in frame.columns:
        return [None] * len(frame)
    _, firsts, places = np.unique(frame[field].hash().to_numpy(), return_index=True, return_inverse=True)
    return list(map(frame[field].gather(firsts).to_list().__getitem__, places.tolist()))


def column(frame: pl.DataFrame, name: str, usual: float) -> np.ndarray:
    """A numeric column, or the usual value where the log has none."""
    return frame[name].to_numpy() if name in frame.columns else np.full(len(frame), usual)


def slots_at(encoder: Encoder, frame: pl.DataFrame) -> np.ndarray:
    names = [name for name in ("placement", "position") if name in frame.columns]
    if not names:
        return np.full(len(frame), encoder.slot(None, None), np.int16)
    # There are few distinct places, so each is looked up once.
    place = pl.struct(names) if len(names) > 1 else pl.col(names[0])
    keys = frame.select(place.hash()).to_series()
    firsts = keys.arg_unique()
    slots = [encoder.slot(row.get("placement"), row.get("position")) for row in frame[firsts, names].to_dicts()]
    distinct = keys.gather(firsts).to_numpy()
    order = np.argsort(distinct)
    return np.array(slots, np.int16)[order][np.searchsorted(distinct[order], keys.to_numpy())]
