"""Journal entries as the arrays that the label join and the fold read."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from clickwise.events.encoder import Encoder
from clickwise.events.label_join import ARRIVAL
from clickwise.events.records import CLICK, DWELL, PAGE, Rows
from clickwise.events.text import hash_joined
from clickwise.serving.journal.entries import CELL_END, Click, Page


def arrivals_of(entries: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Pages, clicks and dwells as ARRIVAL records, and the hashes of the pages' ads."""
    arrivals = np.array(
        [
            (PAGE, entry.time, 0, 0, entry.count)
            if type(entry) is Page
            else (CLICK if type(entry) is Click else DWELL, entry.time, 0, 0, entry.value)
            for entry in entries
        ],
        ARRIVAL,
    )
    arrivals["page"] = _hashes([entry.page for entry in entries], len(entries))
    arrivals["ad"] = _hashes(["" if type(entry) is Page else entry.ad for entry in entries], len(entries))
    pages = [entry for entry in entries if type(entry) is Page]
    return arrivals, _hashes([page.joined("ad") for page in pages], sum(page.count for page in pages))


def encode_pages(encoder: Encoder, pages: Sequence[Page]) -> Rows:
    """The rows of pages that each have an ad, in the order given."""
    counts, slot = [page.count for page in pages], encoder.slot
    columns = [CELL_END.join([page.joined(field) for page in pages]) for field in encoder.string_fields]
    rows = encoder.encode(sum(counts), columns, partial(numbers_of, pages))
    rows.facts["time"] = np.array([page.time for page in pages]).repeat(counts)
    if not any(page.positions or "placement" in page.texts for page in pages):
        slots = np.array([slot(page.shared.get("placement"), None) for page in pages]).repeat(counts)
        return encoder.place(rows, slots, slots)
    placements = [placement for page in pages for placement in page.cells("placement")]
    positions = [position for page in pages for position in page.positions or [None] * page.count]
    tops, positioned = [slot(placement, None) for placement in placements], [at is not None for at in positions]
    return encoder.place(rows, list(map(slot, placements, positions)), tops, positioned)


def numbers_of(pages: Sequence[Page], field: str, usual: float) -> np.ndarray | float:
    """A numeric field of each ad, or the usual value where it has none."""
    if not any(field in page.numbers for page in pages):
        return usual
    column = np.array([value for page in pages for value in page.numbers.get(field) or [None] * page.count], float)
    return np.where(np.isnan(column), usual, column)


def _hashes(columns: Sequence[str], count: int) -> np.ndarray:
    return hash_joined(CELL_END.join(columns), count)
