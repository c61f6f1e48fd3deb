"""Counters in shards. Keys are independent but for the garbage group, which all the rare keys of a kind move.

So a shard counts its own keys, and notes each visit to a rare one. Replaying all the notes in order then moves the
groups, and scores the rare keys, exactly as one machine does.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from clickwise.events.records import LEARN, SCORE
from clickwise.features.coec import Counters, Counts, is_rare, learn_key, score_key
from clickwise.features.feature import Chunk
from clickwise.features.keyed import BLOCK, fetch_keys
from clickwise.kernels.jit import inlined, kernel
from clickwise.kernels.scalar import u64
from clickwise.state.table import OWNER, Places, find


class Notes(NamedTuple):
    visits: np.ndarray  # The step's number times the number of kinds, plus the kind.
    found: np.ndarray  # Counts, as the step found them.


@inlined
def shard_of(ids: Any, shards: int) -> Any:
    """Which of so many equal hash ranges an id is in, and so every key that it owns."""
    return ((ids & OWNER) * u64(shards)) >> u64(32)


@kernel
def _count(own: Counters, table: Places, chunk: Chunk, shard: int, shards: int, notes: Notes) -> int:
    noted, kinds = 0, len(own.columns)
    for start in range(0, len(chunk.steps), BLOCK):
        block = chunk.steps[start : start + BLOCK]
        for index in range(len(block)):
            fetch_keys(own.lookup, table.entries, chunk.rows.ids, block[index].row, index)
        for visit in range(len(block) * kinds):
            step, kind = block[visit // kinds], visit % kinds
            key = own.lookup.keys[visit // kinds, kind]
            if shard_of(key, shards) != u64(shard) or (step.kind == LEARN and key == u64(0)):
                continue
            entry = table.entries[find(table.entries, key)]
            if is_rare(entry, own.lookup.specs[kind], step.now):
                notes.visits[noted], notes.found[noted] = start * kinds + visit, entry
                noted += 1
            elif step.kind == SCORE:
                score_key(own, kind, entry, step, chunk.x)
            if step.kind == LEARN:
                table.used[0] += entry.key != key
                entry.key = key
                learn_key(own, kind, entry, step)
    return noted


@kernel
def _replay(own: Counters, notes: Notes, order: np.ndarray, steps: np.ndarray, x: np.ndarray) -> None:
    for index in range(len(order)):
        visit, entry = notes.visits[order[index]], notes.found[order[index]]
        step, kind = steps[visit // len(own.columns)], visit % len(own.columns)
        if step.kind == SCORE:
            score_key(own, kind, entry, step, x)
        else:
            learn_key(own, kind, entry, step)


def count_shard(own: Counters, table: Places, chunk: Chunk, shard: int, shards: int) -> Notes:
    """Follow SCORE and LEARN steps for one shard's keys. Its own garbage groups mean nothing."""
    most = len(chunk.steps) * len(own.columns)
    noted = _count(own, table, chunk, shard, shards, notes := Notes(np.empty(most, np.int32), np.empty(most, Counts)))
    return Notes(*(part[:noted] for part in notes))


def replay_notes(own: Counters, notes: Sequence[Notes], steps: np.ndarray, x: np.ndarray) -> None:
    joined = Notes(*map(np.concatenate, zip(*notes, strict=True)))
    _replay(own, joined, np.argsort(joined.visits, kind="stable"), steps, x)
