"""Which records of a store have changed in a round of the shards, and what they were before."""

from typing import Any, NamedTuple

import numpy as np

from clickwise.kernels.jit import inlined
from clickwise.kernels.scalar import u64


class Notes(NamedTuple):
    """All are empty unless shards share the records."""

    marks: np.ndarray  # A bit for each place.
    words: np.ndarray  # uint32 [place, word]: the records, whatever their schema
    before: np.ndarray  # uint32 [note, word], and last the place
    noted: np.ndarray  # one int64


@inlined
def note(notes: Notes, place: Any) -> None:
    """Call it before a record changes."""
    word, bit = u64(place) >> u64(6), u64(1) << (u64(place) & u64(63))
    if len(notes.marks) and not notes.marks[word] & bit:
        notes.marks[word] |= bit
        before, width = notes.before[notes.noted[0]], notes.words.shape[1]
        for column in range(width):
            before[column] = notes.words[place, column]
        before[width] = place
        notes.noted[0] += 1


def notes_on(records: np.ndarray) -> Notes:
    """There is room for every record, but only as much of it is touched as a round needs."""
    words = records.view(np.uint32).reshape(-1, records.itemsize // 4)
    before = np.empty((len(words), words.shape[1] + 1), np.uint32)
    return Notes(np.zeros(-(-len(words) // 64), u64), words, before, np.zeros(1, np.int64))


def take_notes(notes: Notes, schema: Any) -> tuple[np.ndarray, np.ndarray]:
    """The places that were noted, and their records as they were. The notes start afresh."""
    taken = notes.before[: notes.noted.item()]
    places = taken[:, -1].copy()
    notes.marks[places >> 6], notes.noted[0] = 0, 0
    return places, taken[:, :-1].flatten().view(schema)


def put_notes(notes: Notes, places: np.ndarray, before: np.ndarray) -> None:
    """Undo `take_notes`, for records that have moved to these places."""
    np.bitwise_or.at(notes.marks, places >> 6, u64(1) << (places & 63).astype(u64))
    notes.before[: len(places), :-1] = before.view(np.uint32).reshape(-1, notes.words.shape[1])
    notes.before[: len(places), -1], notes.noted[0] = places, len(places)


NO_NOTES = notes_on(np.empty(0, np.uint32))
