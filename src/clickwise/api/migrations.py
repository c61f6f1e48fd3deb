"""Bringing models and snapshots of format 1 up to today's. No other code knows of that format.

It stored records as bare bytes, named its features in lists, and had no traffic guard.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import polars as pl
import xxhash
from numpy.lib.recfunctions import repack_fields, require_fields

from clickwise.events.allowances import Limits, usual_limits
from clickwise.events.guard import NO_ROW
from clickwise.events.layout import RowLayout
from clickwise.events.records import CLICK, PAGE, Facts, Rows
from clickwise.events.replay import make_events
from clickwise.events.timeline import Timeline
from clickwise.features import bayesian_lr, bm25, calendar, coec, ftrl, hashed, history, neighbour_means, one_hot, ranks
from clickwise.features.feature import Feature
from clickwise.features.keyed import Key
from clickwise.features.layout import Layout
from clickwise.schema.times import FIRST_GUESSED
from clickwise.state.storage import Parts, split_arrays
from clickwise.state.stores import State

# Under today's names for the fields. A field with no type has that of the next.
SCHEMAS = {
    "clock": "time elapsed label_window base closed end quiet_from:i8 missing_clicks clicks impressions:f8 "
    "skipped paused:i8",
    "slots": "impressions clicks random_impressions random_clicks:f8",
    "facts": "page:u8 time:i8 impressions weight:f4 slot top_slot:i2 positioned randomized status returned:u1 "
    "clock due:i8 prior clicks:f4",
    "owed": "time row:i8 value:f4 kind:i4",
    "Ftrl": "z root_n:f4",
    "BayesianLr": "evidence information:f4",
    "priors": "precision slope squares:f4 rows:i4",
    "NeighbourMean": "key:u8 stamp:i4 count total:f4",
    "Coec": "key:u8 stamp:i4 impressions clicks expected recent_clicks recent_expected:f4",
    "groups": "clicks expected:f8",
    "History": "key:u8 stamp clicked_at:i4 expected clicks last_dwell dwell_score:f4",
    "beliefs": "value variance drift widest stamp:f8",
    "stamps": "key:u8 stamp:i8",
    "context": "page:i8 now:i4 slot order:i2",
    "book": "timed cut_off now row new_pages new_rows pages impressions clicks dwells repeats early late "
    "before_cut_off:i8",
    "impressions": "key:u8 stamp row click_time dwell_time:i8 clicks dwell impressions:f4 clicked returned:i2",
}
OLD_CLOCK_NAMES = {"elapsed": "clock", "label_window": "window", "end": "shown"}
RENAMED = {".standing": ".mean_position_prior", ".satisfaction": ".dwell_score"}


def migrate_model(parts: Parts) -> Parts:
    if parts.format == 1:
        settings, state, sample = parts["settings"], parts["state"], parts["sample"]
        settings["id"] = _id(parts["weights"], state)  # Snapshots and rollbacks go by it.
        settings["recipe"] = json.loads(json.dumps(settings["recipe"]).replace('"effects"', '"bayesian_lr"'))
        log = settings["config"].setdefault("log", {})
        if not any("session" in log.get(kind, ()) for kind in ("features", "numeric", "multi")):
            log.setdefault("columns", {})["session"] = ""  # It learned such rows as anonymous.
        if -FIRST_GUESSED < _typed(state["features"]["timeline"]["clock"], "clock")["time"].item() < FIRST_GUESSED:
            log |= {"time_format": "s"} if parts["layout"]["timed"] and not log.get("time_format") else {}
        if pairs := parts["matching"].get("pairs"):
            parts["matching"]["pairs"] = _pairs(pairs)
        sample["context"] = _typed(sample.pop("shown"), "context")
        layout = _layout(parts["layout"], state["features"]["timeline"])
        parts["layout"], parts["state"] = msgspec.to_builtins(layout), _stream(layout, state)
    return parts


def migrate_snapshot(parts: Parts, layout: Layout) -> Parts:
    if parts.format == 1:
        join, parts["stream"] = parts["pairing"], _stream(layout, parts["stream"])
        join["book"] = _typed(join["book"], "book")
        join["seen"], join["impressions"] = _table(join["seen"], "stamps"), _table(join["impressions"], "impressions")
    return parts


def _pairs(pairs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Which term foretold a click was not kept, so a term is taken for specific by its share of the clicks."""
    clicks, is_total = pl.col("clicks"), pl.col("keyword") == 0
    own = clicks >= 0.25 * clicks.max().over("query")
    foretells = pl.when(is_total).then((own & ~is_total).any().over("query")).otherwise(own)
    counts = pl.DataFrame(pairs).with_columns(votes=clicks, foretold=pl.col("rows") * foretells)
    return {column.name: column.to_numpy(writable=True) for column in counts}


def _typed(data: np.ndarray, schema: str) -> np.ndarray:
    runs = re.findall(r"([\w ]+):(\w+)", SCHEMAS[schema])
    return data.view(np.dtype([(name, code) for names, code in runs for name in names.split()], align=True))


def _table(table: State, schema: str) -> State:
    return {"entries": _typed(table["entries"], schema), "payload": table["payload"]}


def _id(weights: dict[str, Any], state: State) -> str:
    clock = _typed(state["features"]["timeline"]["clock"], "clock")
    named = {OLD_CLOCK_NAMES.get(name, name): clock[name].item() for name in clock.dtype.names or ()}
    text, arrays = split_arrays([weights, state["scorer"]["beliefs"], named])
    return xxhash.xxh3_64_hexdigest(b"".join([text.encode(), *(array.tobytes() for array in arrays.values())]))[:12]


def _layout(old: dict[str, Any], timeline: State) -> Layout:
    """What is usual, for the guard, comes from the last day's rows."""
    layout, facts = msgspec.convert(old | {"features": ()}, Layout), _typed(timeline["facts"], "facts")
    ids, missing = dict(zip(layout.fields, timeline["ids"].T, strict=True)), np.zeros(len(facts), np.uint64)
    traffic = {name: pl.Series(ids.get(name, missing)).replace(0, None) for name in ("user", "ad")}
    traffic |= {name: pl.Series(facts[name] * facts["weight"]) for name in ("impressions", "clicks")}
    limits = usual_limits(pl.LazyFrame(traffic | {"time": facts["clock"]}), len(facts)) if len(facts) else Limits()
    return msgspec.structs.replace(layout, limits=limits, features=tuple(_features(old)))


def _features(old: dict[str, Any]) -> Iterator[Feature]:
    """Each feature that the layout may have, with those of the next columns that it offers."""
    names = [re.sub(r"\.\w+$", lambda end: RENAMED.get(end[0], end[0]), name) for name in old["features"]]
    categories = tuple((field, name.removeprefix(f"{field}=")) for name, field, _ in old["categories"])
    learners = [each | {"learner": each["name"].replace("effects", "bayesian_lr")} for each in old["learners"]]
    histories = history.History(msgspec.convert(old["histories"], tuple[Key, ...]))
    matching = bm25.Bm25(old["text_lengths"], msgspec.convert(old["term_rarity"], bytes))
    kinds: dict[str, type[hashed.HashedLr]] = {"effects": bayesian_lr.BayesianLr}
    candidates: list[Feature] = [
        *(msgspec.convert(each, kinds.get(each["name"], ftrl.Ftrl)) for each in learners),
        *coec.Coec.of(list(map(tuple, old["counters"])), lambda _: ()),
        *[matching] * ("bm25" in names),
        histories,
        *(
            neighbour_means.NeighbourMean(Key(name, tuple(key), neighbour_means.HALF_LIFE))
            for name, key in old["company"]
        ),
        *(calendar.Calendar(), bm25.QueryLength(), matching, ranks.Ranks(tuple(old["knots"]))),
    ]
    for feature in candidates:
        offered, used = {output.name for output in feature.offers()}, list[str]()
        while names and (name := names[0].replace("effects", feature.name, feature.name == "bayesian_lr")) in offered:
            used, names = [*used, name], names[1:]
        yield from [msgspec.structs.replace(feature, outputs=tuple(used))] * bool(used)
    yield from [one_hot.OneHot(categories)] * bool(categories)


def _stream(layout: Layout, state: State) -> State:
    old, scorer = state["features"], state["scorer"]
    new = {"timeline": _timeline(layout, old["timeline"]) | {"owed": _typed(old["owed"], "owed")}}
    groups = _typed(old["counters"]["groups"], "groups") if "counters" in old else np.empty(0)
    for feature in layout.features:
        kind, stores = type(feature).__name__, new.setdefault(feature.name, {})
        if isinstance(feature, hashed.HashedLr):
            learner = old[feature.name.replace("bayesian_lr", "effects")]
            stores["weights"] = {"places": learner["places"], "weights": _typed(learner["weights"], kind)}
            stores |= {"priors": {"values": _typed(learner["priors"], "priors")}} if "priors" in learner else {}
        # One table held the keys of users and of ads, and nothing tells them apart. Each copy reads only its own.
        elif isinstance(feature, coec.Coec):
            own, groups = np.split(groups, [len(feature.keys)])
            stores |= {"counts": _table(old["counters"], kind), "garbage": {"values": own}}
        elif isinstance(feature, neighbour_means.NeighbourMean):
            stores["means"] = _table(old["effects"], kind)
        elif isinstance(feature, history.History):
            stores["pasts"] = _table(old["history"], kind)
    networks = [_table(table, "stamps") for table in scorer["networks"]]
    return {"features": new, "scorer": scorer | {"beliefs": _typed(scorer["beliefs"], "beliefs"), "networks": networks}}


def _timeline(layout: RowLayout, old: State) -> State:
    clock, slots, timeline = _typed(old["clock"], "clock"), _typed(old["slots"], "slots"), Timeline(layout)
    facts = require_fields(_typed(old["facts"], "facts"), Facts.dtype)
    rows = Rows(facts, old["ids"], old["numbers"], old["spans"], old["terms"], np.empty((len(facts), 0), np.float32))
    rows.facts[["credit", "earlier"]] = 1, NO_ROW

    def part(*names: str) -> State:
        return {"values": repack_fields(clock[list(names)])}

    # The guard gets to see the last day's rows.
    times, places, unseen = rows.facts["clock"], np.arange(len(rows.facts)), rows._replace(facts=rows.facts.copy())
    unseen.facts[["status", "clicks"]], timeline.clock["elapsed"] = 0, times[0] if len(times) else 0
    pages = make_events(PAGE, times, places, np.ones(len(times)))
    events = np.column_stack([pages, make_events(CLICK, times, places, rows.facts["clicks"])])
    timeline.fold(unseen, events[events["value"] > 0])
    timeline.guard.forget_rows()
    return {
        "clock": part("time", "elapsed", "label_window"),
        "outage": part("quiet_from", "missing_clicks", "skipped", "paused"),
        "slots": {"values": np.append(slots, require_fields(clock, slots.dtype))},
        "buffer": {"span": part("base", "closed", "end")} | rows._asdict(),
        "guard": timeline.guard.state(timeline.now),
    }
