"""Journal entries as the arrays that the label join and the fold read."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from clickwise.events.encoder import Encoder, Numbers
from clickwise.events.records import CLICK, DWELL, PAGE, Facts, Rows
from clickwise.events.text import hash_ids, hash_joined
from clickwise.io.label_join import Arrival, Arrivals, keys_of
from clickwise.schema.roles import DEFAULTS
from clickwise.serving.journal.entries import CELL_END, Click, Conversion, Dwell, Page, joined_columns

KINDS: dict[type, int] = {Page: PAGE, Click: CLICK, Dwell: DWELL}
NAMED = ("ad", "campaign")
_IMPRESSIONS, _WEIGHT = DEFAULTS["impressions"], DEFAULTS["weight"]
_pack_facts = Facts.packer("time", "impressions", "weight", "slot", "top_slot", "positioned")


def arrivals_of(entries: Sequence[Any]) -> Arrivals:
    """Pages, clicks and dwells, to be joined by page and ad."""
    pages = [entry for entry in entries if type(entry) is Page]
    records = np.array(
        [(KINDS[type(entry)], entry.time, 0, entry.count if type(entry) is Page else entry.value) for entry in entries],
        Arrival.dtype,
    )
    is_page, counts = records["kind"] == PAGE, [page.count for page in pages]
    ids = hash_ids([entry.page for entry in entries])
    ads = hash_ids(["" if type(entry) is Page else entry.ad for entry in entries])
    records["key"] = np.where(is_page, ids, keys_of(ids, ads))
    shown = hash_joined(CELL_END.join(joined_columns(pages, ["ad"])), sum(counts))
    impressions = np.full(len(shown), numbers_of(pages, "impressions", 1), np.float32)
    return Arrivals(records, keys_of(ids[is_page].repeat(counts), shown), impressions)


def named_ids(pages: Sequence[Page]) -> np.ndarray:
    """The hashes of the ads' ids, and below them those of their campaigns'."""
    joined = CELL_END.join(joined_columns(pages, NAMED))
    return hash_joined(joined, 2 * sum([page.count for page in pages])).reshape(2, -1)


def sale_keys(sales: Sequence[Conversion]) -> np.ndarray:
    return keys_of(hash_ids([sale.page for sale in sales]), hash_ids([sale.ad for sale in sales]))


def encode_pages(encoder: Encoder, pages: Sequence[Page]) -> Rows:
    """The rows of shown pages that each have an ad, in the order given. They still lack their page's id."""
    facts = bytearray().join([packed_facts(encoder, page, page.time) for page in pages])
    columns = joined_columns(pages, encoder.string_fields)
    rows = encoder.encode(np.frombuffer(facts, Facts.dtype), columns, given_numbers(encoder, pages))
    encoder.add_vectors(rows, partial(vector_cells, pages), shown=True)
    return rows


def given_numbers(encoder: Encoder, pages: Sequence[Page]) -> Numbers:
    usual, numbers = encoder.usual_numbers, {}
    for page in pages:
        for name in page.numbers:
            if name in usual and name not in numbers:
                numbers[name] = numbers_of(pages, name, usual[name])
    return numbers


def vector_cells(pages: Sequence[Page], field: str) -> list[bytes | None]:
    return [cell for page in pages for cell in page.vector_cells(field)]


def packed_facts(encoder: Encoder, page: Page, time: int) -> bytes:
    if "placement" not in page.texts:
        return _facts_in_placement(encoder, time, page.shared.get("placement"), page.positions, page.count)
    each = zip(page.cells("placement"), page.positions or [None] * page.count, strict=True)
    return b"".join([_facts_in_placement(encoder, time, placement, [at], 1) for placement, at in each])


def _facts_in_placement(
    encoder: Encoder, time: int, placement: str | None, positions: Sequence[int | None] | None, count: int
) -> bytes:
    top = encoder.slot(placement, None)
    if not positions:
        return _pack_facts(time, _IMPRESSIONS, _WEIGHT, top, top, False) * count
    slot, known = encoder.slot, encoder.layout.has_positions
    return b"".join(
        [
            _pack_facts(time, _IMPRESSIONS, _WEIGHT, slot(placement, at), top, known and at is not None)
            for at in positions
        ]
    )


def numbers_of(pages: Sequence[Page], field: str, usual: float) -> np.ndarray | float:
    """A numeric field of each ad, or the usual value where it has none."""
    if not [page for page in pages if field in page.numbers]:
        return usual
    column = np.array([value for page in pages for value in page.numbers.get(field) or [None] * page.count], float)
    return np.where(np.isnan(column), usual, column)
