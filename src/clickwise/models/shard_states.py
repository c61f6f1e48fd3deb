"""From the states of shards to that of one stream, and back. Their copies of the shared state are alike already.

What is left to join or split is users' tables, the rows that an event can still matter to, and the guard's pools.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from clickwise.events.guard import NO_ROW
from clickwise.events.pools import pooled
from clickwise.events.records import Rows
from clickwise.events.timeline import saved_clock
from clickwise.features.layout import Layout
from clickwise.kernels.scalar import mix, u64
from clickwise.schema.roles import SECOND
from clickwise.state.communicator import Communicator
from clickwise.state.stores import State
from clickwise.state.table import parts_of, shard_of
from clickwise.state.user_tables import Tables, with_users_of, without_users


class HeldRows(NamedTuple):
    """The rows in a timeline's buffer, with all that goes by their number."""

    rows: Rows
    is_open: np.ndarray
    is_quiet: np.ndarray  # No click has come since.
    logits: np.ndarray  # The calibrator's.
    owed: np.ndarray  # Event, whose rows count from the first here

    @classmethod
    def of(cls, timeline: State, scorer: State) -> Self:
        rows, span = Rows(*(timeline["buffer"][name] for name in Rows._fields)), saved_clock(timeline)
        numbers, owed = np.arange(span["base"], span["end"]), timeline["owed"].copy()
        owed["row"] -= span["base"]
        is_quiet = numbers >= timeline["outage"]["values"]["quiet_from"][0]
        return cls(rows, numbers >= span["closed"], is_quiet, scorer["held"], owed[owed["row"] >= 0])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        rows, owed, first_row, first_term = [], [], 0, 0
        for part in parts:
            rows.append(part.rows._replace(spans=part.rows.spans + first_term))
            owed.append(part.owed.copy())
            owed[-1]["row"] += first_row
            first_row, first_term = first_row + len(part.logits), first_term + len(part.rows.terms)
        is_open, is_quiet, logits = map(np.concatenate, zip(*(part[1:-1] for part in parts), strict=True))
        held = cls(Rows(*map(np.concatenate, zip(*rows, strict=True))), is_open, is_quiet, logits, np.concatenate(owed))
        return held.take(np.lexsort((held.rows.facts["clock"], held.is_open)))

    def take(self, order: np.ndarray) -> Self:
        places = np.full(len(self.logits), -1)
        places[order] = np.arange(len(order))
        owed = self.owed.take(np.argsort(self.owed["time"], kind="stable"))
        owed["row"] = places[owed["row"]]
        terms, rows = self.rows.terms, self.rows._replace(terms=self.logits)
        rows = Rows(*(part.take(order, axis=0) for part in rows))._replace(terms=terms)
        rows.facts["earlier"] = NO_ROW
        return type(self)(rows, self.is_open[order], self.is_quiet[order], self.logits[order], owed[owed["row"] >= 0])

    def placed_in(self, state: State, end: int, missing_clicks: float) -> State:
        """A copy of the state that holds these rows, as the last before row `end`."""
        timeline, base, owed = state["features"]["timeline"], end - len(self.logits), self.owed.copy()
        span, outage = timeline["buffer"]["span"]["values"].copy(), timeline["outage"]["values"].copy()
        span["base"], span["closed"], span["end"] = base, end - np.count_nonzero(self.is_open), end
        outage["quiet_from"] = base + np.flatnonzero(~self.is_quiet).max(initial=-1) + 1
        outage["missing_clicks"], owed["row"] = missing_clicks, owed["row"] + base
        buffer = timeline["buffer"] | self.rows._asdict() | {"span": timeline["buffer"]["span"] | {"values": span}}
        timeline = timeline | {"buffer": buffer, "outage": timeline["outage"] | {"values": outage}, "owed": owed}
        scorer = state["scorer"] | {"held": self.logits, "base": base}
        return state | {"features": state["features"] | {"timeline": timeline}, "scorer": scorer}


def join_states(state: State, communicator: Communicator) -> tuple[State | None, list[Tables]]:
    """For the first shard, the state of one stream but for its users. For each, its own users."""
    rest, users = without_users(state)
    if communicator.size == 1:
        return rest, users
    _forget_row_numbers(state)
    if not (shards := communicator.collect((rest["features"]["timeline"], rest["scorer"]))):
        return None, users
    timelines, scorers = zip(*shards, strict=True)
    end = sum(saved_clock(timeline)["end"] for timeline in timelines)
    missing = sum(timeline["outage"]["values"]["missing_clicks"][0] for timeline in timelines)
    rest = HeldRows.joined([HeldRows.of(*shard) for shard in shards]).placed_in(rest, end, missing)
    own, beliefs = rest["features"]["timeline"], rest["scorer"]["beliefs"].copy()
    own["guard"] = _with_pools(timelines, 1, communicator.size)
    for name in (name for name in own if name.startswith("vectors.")):
        own[name] = own[name] | {
            part: np.concatenate([t[name][part] for t in timelines]) for part in ("ads", "vectors")
        }
    beliefs["value"] = np.mean([scorer["beliefs"]["value"] for scorer in scorers], axis=0)
    rest["scorer"]["beliefs"] = beliefs
    return rest, users


def state_of_shard(state: State, layout: Layout, rank: int, shards: int) -> State:
    """What one of so many shards goes on from."""
    state = with_users_of(state, rank, shards)
    _forget_row_numbers(state)
    timeline = state["features"]["timeline"]
    held = HeldRows.of(timeline, state["scorer"])
    owners = mix.py_func(np.arange(len(held.logits), dtype=u64), np.zeros(len(held.logits), u64))
    for ids in (held.rows.facts["page"], *(held.rows.ids[:, at] for at in [layout.field_or_none("user")] if at >= 0)):
        owners = np.where(ids != 0, ids, owners)
    missing = timeline["outage"]["values"]["missing_clicks"][0] / shards
    timeline["guard"] = _with_pools([timeline], 1 / shards, 1 / shards)
    own = held.take(np.flatnonzero(shard_of(owners, shards) == rank))
    return own.placed_in(state, saved_clock(timeline)["end"], missing)


def _forget_row_numbers(state: State) -> None:
    for part in parts_of(state["features"]["timeline"]["guard"]["pairs"]):
        part["entries"]["mark"] = NO_ROW


def _with_pools(timelines: Sequence[State], share: float, load_share: float) -> State:
    """The first timeline's guard, with the strangers of all."""
    guards, now = [timeline["guard"] for timeline in timelines], saved_clock(timelines[0])["elapsed"] // SECOND
    by_ad = np.concatenate([guard["pools"]["entries"] for guard in guards])
    by_ad = pooled(by_ad, by_ad["key"], now, share, load_share)
    site = np.concatenate([guard["site"]["values"] for guard in guards])
    site = pooled(site, np.arange(len(site)) % 2, now, share, load_share)
    pools = guards[0]["pools"] | {"entries": by_ad, "payload": np.zeros((len(by_ad), 0), np.float32)}
    return guards[0] | {"pools": pools, "site": guards[0]["site"] | {"values": site}}
