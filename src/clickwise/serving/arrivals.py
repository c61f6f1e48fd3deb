"""Journal entries as the arrays that label join reads, for the server and for `export`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clickwise.events.label_join import ARRIVAL
from clickwise.events.records import CLICK, DWELL, PAGE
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


def numbers_of(pages: Sequence[Page], field: str, usual: float) -> np.ndarray:
    """A numeric field of each ad, or the usual value where it has none."""
    column = np.array([value for page in pages for value in page.numbers.get(field) or [None] * page.count], float)
    return np.where(np.isnan(column), usual, column)


def _hashes(columns: Sequence[str], count: int) -> np.ndarray:
    return hash_joined(CELL_END.join(columns), count)
