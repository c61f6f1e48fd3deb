"""Journal entries as the arrays that the label join and the fold read."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from clickwise.events.encoder import Encoder
from clickwise.events.records import CLICK, DWELL, PAGE, Rows
from clickwise.events.text import hash_ids, hash_joined
from clickwise.io.label_join import Arrival, Arrivals, keys_of
from clickwise.serving.journal.entries import CELL_END, Click, Conversion, Dwell, Page

KINDS: dict[type, int] = {Page: PAGE, Click: CLICK, Dwell: DWELL}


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
    shown = hash_joined(CELL_END.join([page.joined("ad") for page in pages]), sum(counts))
    impressions = np.full(len(shown), numbers_of(pages, "impressions", 1), np.float32)
    return Arrivals(records, keys_of(ids[is_page].repeat(counts), shown), impressions)


def named_ids(pages: Sequence[Page]) -> np.ndarray:
    """The hashes of the ads' ids, and below them those of their campaigns'."""
    joined = CELL_END.join([page.joined(field) for field in ("ad", "campaign") for page in pages])
    return hash_joined(joined, 2 * sum([page.count for page in pages])).reshape(2, -1)


def sale_keys(sales: Sequence[Conversion]) -> np.ndarray:
    return keys_of(hash_ids([sale.page for sale in sales]), hash_ids([sale.ad for sale in sales]))


def encode_pages(encoder: Encoder, pages: Sequence[Page], *, shown: bool = False) -> Rows:
    """The rows of pages that each have an ad, in the order given."""
    counts, slot = [page.count for page in pages], encoder.slot
    columns = [CELL_END.join([page.joined(field) for page in pages]) for field in encoder.string_fields]
    rows = encoder.encode(sum(counts), columns, partial(numbers_of, pages))
    encoder.add_vectors(rows, lambda field: [c for page in pages for c in page.vector_cells(field)], shown=shown)
    rows.facts["time"] = _for_each_ad([page.time for page in pages], counts)
    if not [page for page in pages if page.positions or "placement" in page.texts]:
        slots = _for_each_ad([slot(page.shared.get("placement"), None) for page in pages], counts)
        return encoder.place(rows, slots, slots)
    placements = [placement for page in pages for placement in page.cells("placement")]
    positions = [position for page in pages for position in page.positions or [None] * page.count]
    tops, positioned = [slot(placement, None) for placement in placements], [at is not None for at in positions]
    return encoder.place(rows, list(map(slot, placements, positions)), tops, positioned)


def _for_each_ad(of_pages: list[int], counts: list[int]) -> np.ndarray | int:
    return of_pages[0] if len(of_pages) == 1 else np.array(of_pages).repeat(counts)


def numbers_of(pages: Sequence[Page], field: str, usual: float) -> np.ndarray | float:
    """A numeric field of each ad, or the usual value where it has none."""
    if not [page for page in pages if field in page.numbers]:
        return usual
    column = np.array([value for page in pages for value in page.numbers.get(field) or [None] * page.count], float)
    return np.where(np.isnan(column), usual, column)
