"""Threading rows into sequences, and dealing the sequences out to lanes so that many step at once.

A block is a few waves, and a wave is one step of each lane. A step is one row, or rows that stand side by side.
"""

from typing import Any, NamedTuple

import numpy as np

from clickwise.events.records import IN_TURN, UNSEEN, Batch
from clickwise.kernels.jit import inlined, kernel, routine
from clickwise.kernels.matrix import add_scaled, clear, set_scaled
from clickwise.kernels.scalar import f32, mix, u64
from clickwise.kernels.simd import aligned, prefetch
from clickwise.models.network.parameters import Net
from clickwise.state.table import find, owned_key

# A wider step is taken in pieces, so that the tape stays small.
PIECE = 32
LONG_AGO = -(2**30)

STATE = np.dtype([("key", "u8"), ("stamp", "i8")])
TAIL = np.dtype([("key", "u8"), ("row", "i4"), ("length", "i4")])
# `place` is where the table of states has the sequence, or -1.
SEQUENCE = np.dtype([("row", "i4"), ("place", "i4")])
# A step's state is the mean of `sources` rows of the tape from `source` on; with none, it comes from its lane.
LANE = np.dtype([(name, "i4") for name in ("row", "sequence", "place", "now", "source", "sources", "taken", "spare")])
# `closes` is the step's number of rows on its last row, 0 on its others, and -1 on a row that moves no state.
PLANNED = np.dtype(
    [(name, "i4") for name in ("row", "lane", "sequence", "place", "source", "sources", "closes", "now")]
)


class Sequences(NamedTuple):
    starts: np.ndarray  # SEQUENCE
    following: np.ndarray  # int32: each row's successor, or -1


class Workspace(NamedTuple):
    """What one thread needs to run a network."""

    lanes: np.ndarray  # LANE
    carried: np.ndarray  # [lane, 2, state]: the state, and the sum over a step that is not yet whole
    plan: np.ndarray  # PLANNED, a record for each row of the tape
    waves: np.ndarray  # where each wave starts
    tape: np.ndarray
    outputs: np.ndarray  # [row of the tape, 4]: quality, logit, and the logit's slopes in quality and in reach


def workspace(net: Net, lanes: int, waves: int) -> Workspace:
    head, rows = net.head[0], lanes * (waves + PIECE)
    idle = np.zeros(lanes, LANE)
    idle["row"] = -1
    carried, tape = aligned(lanes * 2 * head["state_size"]), aligned(rows * head["tape"])
    return Workspace(
        idle, carried, np.zeros(rows, PLANNED), np.zeros(waves + 1, np.int64), tape, np.zeros((rows, 4), f32)
    )


@inlined
def _key(head: Any, keys: Any, row: int) -> Any:
    if head.owner < 0:
        return owned_key(1, u64(0), u64(0))
    owner, other = keys[row, head.owner], keys[row, head.other]
    return owned_key(1, owner, other) if owner != u64(0) and other != u64(0) else u64(0)


@kernel
def _link(
    heads: Any, keys: Any, shown: Any, rows: Any, joined: bool, longest: int, tails: Any, states: Any,
    starts: Any, following: Any,
) -> tuple[int, int]:  # fmt: skip
    count = added = 0
    for index in range(len(rows)):
        row = rows[index]
        key = _key(heads[0], keys, row)
        name = key if joined and key != u64(0) else mix(shown[row].page, key) | u64(1)
        tail = tails[find(tails, name)]
        following[row] = -1
        if tail.key == name and (tail.length < longest or shown[tail.row].page == shown[row].page):
            following[tail.row] = row
        else:
            place = np.int64(find(states, key)) if key != u64(0) and len(states) else -1
            if place >= 0 and states[place].key != key:
                if joined:
                    states[place].key, states[place].stamp = key, LONG_AGO
                    added += 1
                else:
                    place = -1
            starts[count].row, starts[count].place, tail.length = row, place, 0
            count += 1
        tail.key, tail.row, tail.length = name, row, tail.length + 1
    return count, added


def link(
    net: Net, batch: Batch, rows: np.ndarray, joined: bool, states: np.ndarray, longest: int = 2**31 - 1
) -> tuple[Sequences, int]:
    """The sequences of these rows, and how many keys were added to `states`.

    A key's pages are one sequence if `joined`, cut after `longest` rows. A page without a key is one alone.
    """
    starts = np.empty(len(rows), SEQUENCE)
    if not net.head["state_size"][0]:
        starts["row"], starts["place"] = rows, -1
        return Sequences(starts, np.full(len(batch.x), -1, np.int32)), 0
    tails, following = np.zeros(len(rows) * 5 // 4 + 8, TAIL), np.empty(len(batch.x), np.int32)
    count, added = _link(net.head, batch.keys, batch.context, rows, joined, longest, tails, states, starts, following)
    return Sequences(starts[:count], following), added


@routine
def plan_block(
    head: Any, work: Any, sequences: Any, cursor: int, shown: Any, x: Any, states: Any, payload: Any, moving: bool
) -> tuple[int, int]:
    """Fill the plan from sequence `cursor` on. Gives the number of rows, and the next sequence to start.

    Side-by-side rows move no state unless `moving`.
    """
    count, size, waves = 0, head.state_size, len(work.waves) - 1
    for index in range(len(work.lanes)):
        work.lanes[index].sources = 0
    for wave in range(waves):
        work.waves[wave] = count
        for index in range(len(work.lanes) if count < len(work.lanes) * waves else 0):
            lane, carried = work.lanes[index], 2 * size * index
            if lane.sources < 0:  # Its state is known only once the block has run.
                continue
            if lane.row < 0:
                if cursor == len(sequences.starts):
                    continue
                lane.row, lane.place = sequences.starts[cursor].row, sequences.starts[cursor].place
                lane.sequence, lane.now, lane.sources, cursor = lane.sequence + 1, LONG_AGO, 0, cursor + 1
                if lane.place >= 0:
                    lane.now = states[lane.place].stamp
                    set_scaled(work.carried, carried, payload, lane.place * size, 1, size)
            first, step = count, shown[lane.row]
            blank, whole = lane.now == LONG_AGO or step.now - lane.now > head.idle, False
            moves = step.order == IN_TURN or (moving and step.order != UNSEEN)
            while not whole and count - first < PIECE:
                out, row = work.plan[count], lane.row
                out.row, out.lane, out.sequence, out.place, out.now = row, index, lane.sequence, lane.place, step.now
                out.source, out.sources, out.closes = lane.source, 0 if blank else lane.sources, 0 if moves else -1
                for at in range(0, x.shape[1], 32):
                    prefetch(x, np.int64(row) * x.shape[1] + at)
                if blank:
                    clear(work.tape, count * head.tape + head.previous, size)
                elif lane.sources == 0:
                    set_scaled(work.tape, count * head.tape + head.previous, work.carried, carried, 1, size)
                count, lane.row = count + 1, sequences.following[row]
                whole = lane.row < 0 or step.order == IN_TURN
                whole = whole or shown[lane.row].page != step.page or shown[lane.row].order != step.order
            prefetch(shown, lane.row)
            prefetch(sequences.following, lane.row)
            if moves:
                lane.taken += count - first
                if whole:
                    work.plan[count - 1].closes = lane.taken
                    lane.source, lane.sources = first, lane.taken if lane.taken == count - first else -1
                    lane.taken, lane.now = 0, step.now
    work.waves[waves] = count
    return count, cursor


@routine
def carry_states(head: Any, work: Any, count: int, states: Any, payload: Any, keep: bool) -> None:
    """After a block has run, hand each step's state to its lane, and to the table if it is to `keep` it."""
    size = head.state_size
    for index in range(count):
        planned = work.plan[index]
        carried = 2 * size * planned.lane
        if planned.closes >= 0:
            add_scaled(work.carried, carried + size, work.tape, index * head.tape + head.hidden, 1, size)
        if planned.closes > 0:
            share = f32(1) / f32(planned.closes)
            if planned.sequence == work.lanes[planned.lane].sequence:
                set_scaled(work.carried, carried, work.carried, carried + size, share, size)
            if keep and planned.place >= 0:
                set_scaled(payload, planned.place * size, work.carried, carried + size, share, size)
                states[planned.place].stamp = planned.now
            clear(work.carried, carried + size, size)
