"""Bringing models and snapshots of an earlier format up to today's. No other code knows of those formats."""

from typing import Any

import msgspec
import numpy as np
import polars as pl

from clickwise.events.allowances import Limits, usual_limits
from clickwise.events.guard import NO_ROW
from clickwise.events.records import CLICK, PAGE, Facts, Rows
from clickwise.events.replay import make_events
from clickwise.features.counters import GROUP
from clickwise.features.layout import Layout
from clickwise.features.pipeline import Fold, State
from clickwise.state.storage import Parts

FACTS_1 = np.dtype([field for field in Facts.dtype.descr if field[0] not in ("credit", "earlier")])


def migrate_model(parts: Parts) -> dict[str, Any]:
    if parts.format == 1:
        layout, features = msgspec.convert(parts["layout"], Layout), parts["state"]["features"]
        layout = msgspec.structs.replace(layout, limits=_limits(layout, features["timeline"]))
        parts["layout"] = msgspec.to_builtins(layout)
        _migrate_fold(layout, features)
        parts["sample"]["context"] = parts["sample"].pop("shown")
    return parts


def migrate_snapshot(parts: Parts, layout: Layout) -> dict[str, Any]:
    if parts.format == 1:
        _migrate_fold(layout, parts["stream"]["features"])
    return parts


def _limits(layout: Layout, timeline: State) -> Limits:
    """Format 1 has no traffic guard. What is usual comes from the last day's rows, which it holds."""
    facts, ids = timeline["facts"].view(FACTS_1), dict(zip(layout.fields, timeline["ids"].T, strict=True))
    columns = {
        name: pl.Series(ids.get(name, np.zeros(len(facts), np.uint64))).replace(0, None) for name in ("user", "ad")
    }
    columns |= {name: pl.Series(facts[name] * facts["weight"]) for name in ("impressions", "clicks")}
    return usual_limits(pl.LazyFrame(columns | {"time": facts["clock"]}), len(facts)) if len(facts) else Limits()


def _migrate_fold(layout: Layout, state: State) -> None:
    timeline, old = state["timeline"], state["timeline"]["facts"].view(FACTS_1)
    facts = timeline["facts"] = np.ones(len(old), Facts)
    facts[list(FACTS_1.names or ())], facts["earlier"] = old, NO_ROW
    timeline["guard"] = _guard(layout, Rows(*(timeline[name].copy() for name in Rows._fields)))
    if counters := state.pop("counters", None):
        # One table held the keys of users and of ads, and nothing tells them apart. Each reads only its own.
        of_users, groups = np.array([key[0] == "user" for key in layout.counters]), counters["groups"].view(GROUP)
        for name, own in (("counters", ~of_users), ("user_counters", of_users)):
            if own.any():
                state[name] = counters | {"groups": groups[own]}


def _guard(layout: Layout, rows: Rows) -> State:
    """The state of a guard that has seen these rows."""
    timeline, places = Fold(msgspec.structs.replace(layout, learners=())).timeline, np.arange(len(rows.facts))
    times, clicks = rows.facts["clock"].copy(), rows.facts["clicks"].copy()
    rows.facts[["status", "clicks"]] = 0
    events = np.concatenate(
        [make_events(PAGE, times, places, np.ones(len(times))), make_events(CLICK, times, places, clicks)]
    )
    events = events[events["value"] > 0]
    timeline.clock["clock"] = times[0] if len(times) else 0
    timeline.fold(rows, events[np.argsort(events["row"], kind="stable")])
    timeline.guard.forget_rows()
    return timeline.guard.state(timeline.now)
