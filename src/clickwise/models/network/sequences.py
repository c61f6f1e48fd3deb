"""Threading rows into sequences, and dealing the sequences out to tracks so that many step at once.

A minibatch is a few time steps, each one step of every track. A step is one row, or rows that stand side by side.
"""

from typing import Any, NamedTuple

import numpy as np

from clickwise.events.records import IN_TURN, UNSEEN, Batch
from clickwise.kernels.jit import fixed_kernel, inlined, routine
from clickwise.kernels.matrix import add_scaled, clear, set_scaled
from clickwise.kernels.prepared import Call
from clickwise.kernels.record import Record, i4, u8
from clickwise.kernels.scalar import f32, mix, u64
from clickwise.kernels.simd import aligned, prefetch
from clickwise.models.network.records import FlatNetwork, NetworkLayout, Output, Planned, Workspace
from clickwise.state.table import find, owned_key

# A wider step is taken in pieces, so that the activations stay small.
PIECE = 32
LONG_AGO, UNCUT = -(2**30), 2**31 - 1

STATE = np.dtype([("key", "u8"), ("stamp", "i8")], align=True)


class States(NamedTuple):
    """The table of recurrent states."""

    entries: np.ndarray  # STATE
    payload: np.ndarray


class Tail(Record):
    """The last row so far of a sequence that is being linked."""

    key: u8
    row: i4
    length: i4


class Start(Record):
    row: i4
    place: i4  # Where the table of states has the sequence, or -1.


class Track(Record):
    """It steps through one sequence after another."""

    row: i4
    sequence: i4
    place: i4
    now: i4
    source: i4
    sources: i4
    taken: i4


class Sequences(NamedTuple):
    starts: np.ndarray  # Start, up to any whose row is -1
    following: np.ndarray  # int32: each row's successor, or -1


NO_STATES = States(np.zeros(0, STATE), np.zeros((0, 0), f32))


def workspace(network: FlatNetwork, tracks: int, time_steps: int) -> Workspace:
    layout, rows, idle = network.layout[0], tracks * (time_steps + PIECE), np.zeros(tracks, Track)
    idle["row"] = -1
    carried, activations = aligned(tracks * 2 * layout["state_size"]), aligned(rows * layout["stride"])
    starts = np.zeros(time_steps + 1, np.int64)
    return Workspace(idle, carried, np.zeros(rows, Planned), starts, activations, np.zeros(rows, Output))


@inlined
def _key(layout: NetworkLayout, keys: np.ndarray, row: int) -> Any:
    if layout.owner < 0:
        return owned_key(1, u64(0), u64(0))
    owner, other = keys[row, layout.owner], keys[row, layout.other]
    return owned_key(1, owner, other) if owner != u64(0) and other != u64(0) else u64(0)


@fixed_kernel
def _link(
    layouts: np.ndarray, batch: Batch, rows: np.ndarray, joined: bool, longest: int, tails: np.ndarray,
    states: np.ndarray, sequences: Sequences,
) -> tuple[int, int]:  # fmt: skip
    (starts, following), context, count, added = sequences, batch.context, 0, 0
    for index in range(len(tails)):
        tails[index].key = 0
    for index in range(len(rows)):
        row = rows[index]
        following[row] = -1
        if layouts[0].state_size == 0:  # Without a state, each row is a sequence.
            starts[count].row, starts[count].place, count = row, -1, count + 1
            continue
        key = _key(layouts[0], batch.keys, row)
        name = key if joined and key != u64(0) else mix(context[row].page, key) | u64(1)
        tail = tails[find(tails, name)]
        if tail.key == name and (tail.length < longest or context[tail.row].page == context[row].page):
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
    if count < len(starts):
        starts[count].row = -1
    return count, added


def bound_link(
    network: FlatNetwork, batch: Batch, rows: np.ndarray, joined: bool, states: np.ndarray, longest: int = UNCUT
) -> tuple[Call, Sequences]:
    """The call of `link`'s kernel, and the sequences that it fills."""
    sequences = Sequences(np.empty(len(rows), Start.dtype), np.empty(len(batch.x), np.int32))
    tails = np.empty(len(rows) * 5 // 4 + 8, Tail.dtype)
    return _link.bound(network.layout, batch, rows, joined, longest, tails, states, sequences), sequences


def link(
    network: FlatNetwork, batch: Batch, rows: np.ndarray, joined: bool, states: np.ndarray = NO_STATES.entries,
    longest: int = UNCUT,
) -> tuple[Sequences, int]:  # fmt: skip
    """The sequences of these rows, and how many keys were added to `states`.

    A key's pages are one sequence if `joined`, cut after `longest` rows. A page without a key is one alone.
    """
    call, (starts, following) = bound_link(network, batch, rows, joined, states, longest)
    count, added = call()
    return Sequences(starts[:count], following), added


@routine
def plan_minibatch(
    layout: NetworkLayout,
    work: Workspace,
    sequences: Sequences,
    cursor: int,
    batch: Batch,
    states: States,
    advance: bool,
) -> tuple[int, int]:
    """Fill the plan from sequence `cursor` on. Gives the number of rows, and the next sequence to start.

    Side-by-side rows move no state unless `advance`.
    """
    count, size, time_steps = 0, layout.state_size, len(work.time_steps) - 1
    context, x = batch.context, batch.x
    for index in range(len(work.tracks)):
        work.tracks[index].sources = 0
    for time_step in range(time_steps):
        work.time_steps[time_step] = count
        for index in range(len(work.tracks) if count < len(work.tracks) * time_steps else 0):
            track, carried = work.tracks[index], 2 * size * index
            if track.sources < 0:  # Its state is known only once the minibatch has run.
                continue
            if track.row < 0:
                if cursor == len(sequences.starts) or sequences.starts[cursor].row < 0:
                    continue
                track.row, track.place = sequences.starts[cursor].row, sequences.starts[cursor].place
                track.sequence, track.now, track.sources, cursor = track.sequence + 1, LONG_AGO, 0, cursor + 1
                if track.place >= 0:
                    track.now = states.entries[track.place].stamp
                    set_scaled(work.carried, carried, states.payload, track.place * size, 1, size)
            first, step = count, context[track.row]
            blank, whole = track.now == LONG_AGO or step.now - track.now > layout.idle, False
            moves = step.order == IN_TURN or (advance and step.order != UNSEEN)
            while not whole and count - first < PIECE:
                out, row = work.plan[count], track.row
                out.row, out.track, out.sequence, out.place, out.now = row, index, track.sequence, track.place, step.now
                out.source, out.sources, out.closes = track.source, 0 if blank else track.sources, 0 if moves else -1
                for at in range(0, x.shape[1], 32):
                    prefetch(x, np.int64(row) * x.shape[1] + at)
                if blank:
                    clear(work.activations, count * layout.stride + layout.previous, size)
                elif track.sources == 0:
                    set_scaled(
                        work.activations, count * layout.stride + layout.previous, work.carried, carried, 1, size
                    )
                count, track.row = count + 1, sequences.following[row]
                whole = track.row < 0 or step.order == IN_TURN
                whole = whole or context[track.row].page != step.page or context[track.row].order != step.order
            prefetch(context, track.row)
            prefetch(sequences.following, track.row)
            if moves:
                track.taken += count - first
                if whole:
                    work.plan[count - 1].closes = track.taken
                    track.source, track.sources = first, track.taken if track.taken == count - first else -1
                    track.taken, track.now = 0, step.now
    work.time_steps[time_steps] = count
    return count, cursor


@routine
def carry_states(layout: NetworkLayout, work: Workspace, count: int, states: States, keep: bool) -> None:
    """After a minibatch has run, hand each step's state to its track, and to the table if it is to `keep` it."""
    size = layout.state_size
    for index in range(count):
        planned = work.plan[index]
        carried = 2 * size * planned.track
        if planned.closes >= 0:
            add_scaled(
                work.carried, carried + size, work.activations, index * layout.stride + layout.previous - size, 1, size
            )
        if planned.closes > 0:
            share = f32(1) / f32(planned.closes)
            if planned.sequence == work.tracks[planned.track].sequence:
                set_scaled(work.carried, carried, work.carried, carried + size, share, size)
            if keep and planned.place >= 0:
                set_scaled(states.payload, planned.place * size, work.carried, carried + size, share, size)
                states.entries[planned.place].stamp = planned.now
            clear(work.carried, carried + size, size)
