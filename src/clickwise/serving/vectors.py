"""Ads' vectors go into the journal apart from its pages: when they are new or changed, and then once a day.

The daily copy keeps the vector of an ad that is still shown within reach of `export` and of later models.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from clickwise.events.ad_vectors import AdVectors
from clickwise.events.text import hash_ids
from clickwise.schema.events import NEVER
from clickwise.schema.roles import DAY
from clickwise.serving.journal.entries import AdVector, Entry, Page


class JournalledVectors:
    def __init__(self, known: Mapping[str, AdVectors]) -> None:
        self.known = known
        self._day, self._of_day = 0, set[tuple[str, str]]()  # The fields and ads that the journal has for its last day.

    def set_apart(self, entries: list[Entry]) -> list[Entry]:
        """A batch with no ad's vector in its pages, and with those that the journal needs before them."""
        if not self.known:
            return entries
        batch: list[Entry] = []
        added: dict[tuple[str, str], AdVector] = {}
        for entry in entries:
            for field in self.known if type(entry) is Page else ():
                batch += self._take_out(entry, field, added)  # type: ignore[arg-type]
            batch.append(entry)
        return batch

    def _take_out(self, page: Page, field: str, added: dict[tuple[str, str], AdVector]) -> Iterator[AdVector]:
        ads, cells = page.cells("ad"), page.vector_cells(field)
        page.vectors.pop(field, None)
        page.fill_vectors(field, [None if ad else cell for ad, cell in zip(ads, cells, strict=True)])
        for ad, hashed, given in zip(ads, hash_ids(ads).tolist(), cells, strict=True):
            if last := added.get(key := (field, ad)):
                held, day = last.cell, last.time // DAY
            else:
                held, day = self.known[field].known.get(hashed, b""), self._day if key in self._of_day else NEVER
            if ad and (cell := given or held) and (cell != held or page.time // DAY > day):
                added[key] = AdVector(field, page.time, ad, cell)
                yield added[key]

    def fold(self, entries: Sequence[AdVector]) -> None:
        for entry, hashed in zip(entries, hash_ids([entry.ad for entry in entries]).tolist(), strict=True):
            if (known := self.known.get(entry.field)) and len(entry.cell) == known.cell_bytes:
                known.fold([hashed], [entry.cell])
                if entry.time // DAY > self._day:
                    self._day, self._of_day = entry.time // DAY, set()
                self._of_day.add((entry.field, entry.ad))

    def inherit(self, earlier: Self) -> None:
        """Take over the vectors that only the model before knew, such as those of entries that have been trimmed."""
        for field, known in self.known.items():
            if (theirs := earlier.known.get(field)) and theirs.size == known.size:
                lacking = {ad: cell for ad, cell in theirs.known.items() if ad not in known.known}
                known.fold(list(lacking), list(lacking.values()))
