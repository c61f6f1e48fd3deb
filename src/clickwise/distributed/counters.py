"""Counters in shares. Keys are independent but for the garbage group, which all the rare keys of a kind move.

So a share counts its own keys, and notes each visit to a rare one. Replaying all the notes in order then moves the
groups, and scores the rare keys, exactly as one machine does.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from clickwise.events.records import LEARN, SCORE
from clickwise.features.counters import ENTRY, Counters, is_rare, learn_key, score_key
from clickwise.features.keyed import BLOCK, fetch_keys
from clickwise.kernels.jit import inlined, kernel
from clickwise.kernels.scalar import u64
from clickwise.state.table import OWNER, find


@inlined
def share_of(ids: Any, shares: int) -> Any:
    """Which of so many equal hash ranges an id is in, and so every key that it owns."""
    return ((ids & OWNER) * u64(shares)) >> u64(32)


@kernel
def _count(
    entries: Any, groups: Any, specs: Any, columns: Any, keys: Any, ids: Any, steps: Any, x: Any,
    share: int, shares: int, visits: Any, found: Any,
) -> tuple[int, int]:  # fmt: skip
    added = noted = 0
    for start in range(0, len(steps), BLOCK):
        block = steps[start : start + BLOCK]
        for index in range(len(block)):
            fetch_keys(entries, specs, ids, block[index].row, keys, index * len(specs))
        for visit in range(len(block) * len(specs)):
            key, step, kind = keys[visit], block[visit // len(specs)], visit % len(specs)
            if share_of(key, shares) != u64(share) or (step.kind == LEARN and key == u64(0)):
                continue
            entry = entries[find(entries, key)]
            if is_rare(entry, specs[kind], step.now):
                visits[noted], found[noted] = start * len(specs) + visit, entry
                noted += 1
            elif step.kind == SCORE:
                score_key(entry, specs[kind], groups[kind], step, columns[kind], x)
            if step.kind == LEARN:
                added += entry.key != key
                entry.key = key
                learn_key(entry, specs[kind], groups[kind], step)
    return added, noted


@kernel
def _replay(order: Any, visits: Any, found: Any, groups: Any, specs: Any, columns: Any, steps: Any, x: Any) -> None:
    for index in range(len(order)):
        note = order[index]
        step, kind = steps[visits[note] // len(specs)], visits[note] % len(specs)
        if step.kind == SCORE:
            score_key(found[note], specs[kind], groups[kind], step, columns[kind], x)
        else:
            learn_key(found[note], specs[kind], groups[kind], step)


class Notes(NamedTuple):
    visits: np.ndarray  # The step's number times the number of kinds, plus the kind.
    found: np.ndarray  # ENTRY, as the step found it.


def count_share(
    counters: Counters, ids: np.ndarray, steps: np.ndarray, x: np.ndarray, share: int, shares: int
) -> Notes:
    """Follow SCORE and LEARN steps for one share's keys. Its own groups mean nothing."""
    table, most = counters.table, len(steps) * len(counters.specs)
    notes = Notes(np.empty(most, np.int32), np.empty(most, ENTRY))
    arrays = table.entries, counters.groups, counters.specs, counters.columns, counters.keys
    added, noted = _count(*arrays, ids, steps, x, share, shares, *notes)
    table.used += added
    return Notes(*(part[:noted] for part in notes))


def replay_notes(counters: Counters, notes: Sequence[Notes], steps: np.ndarray, x: np.ndarray) -> None:
    visits, found = map(np.concatenate, zip(*notes, strict=True))
    order = np.argsort(visits, kind="stable")
    _replay(order, visits, found, counters.groups, counters.specs, counters.columns, steps, x)
