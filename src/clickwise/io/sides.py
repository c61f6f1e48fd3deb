"""Tables beside the log: facts joined by key, and clicks that were logged apart."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import replace

from clickwise.errors import UserError
from clickwise.io.columns import KEY_PREFIX, find_column, find_layout, key_column, require
from clickwise.io.convert import CLOCK_SKEW, Converter, Readers
from clickwise.io.inputs import Input, find_inputs
from clickwise.io.label_join import Arrival, Arrivals, LabelJoin
from clickwise.io.store import collect_sample
from clickwise.schema import roles
from clickwise.schema.config import STRING_ROLES, ClickLog, FileConfig, LogConfig, SideTable
from clickwise.schema.events import CLICK, NEVER, PAGE
from clickwise.schema.values import quoted
from clickwise.state.communicator import ALONE, Communicator
from clickwise.system.progress import logger

_BATCH_MEMORY, _JOIN_ROWS = 1 << 30, 1 << 16
NUMBER = "_click_number"
# An ad table's `clicks` or `timestamp` is about the ad, not about an impression.
FACT_ROLES = (*STRING_ROLES, "bid")


def with_keys(layout: dict[str, str], keys: Collection[str], source: Input) -> dict[str, str]:
    """`layout`, and those join keys that are neither roles nor features."""
    own = {key: find_column(key.removeprefix(KEY_PREFIX), source.names, source.name) for key in keys}
    return layout | {key: name for key, name in own.items() if name and key.startswith(KEY_PREFIX)}


def read_whole(
    source: Any,
    config: LogConfig,
    *,
    need: Collection[str],
    choose: Callable[[dict[str, str], Input], dict[str, str]],
    readers: Readers | None = None,
) -> pl.DataFrame:
    """All of a table, in input order, with the columns that `choose` makes of those recognised."""
    frames: list[pl.DataFrame] = []
    inputs, sizes = find_inputs(source, config), dict[str, int]()
    for found in inputs:
        layout = choose(with_keys(find_layout(found.names, config, found.name), need, found), found)
        require(need, layout, found.names, config, found.name)
        frames += Converter(found, layout, config, _BATCH_MEMORY, sizes, readers).batches()
    if not frames:
        raise UserError(f"{inputs[0].name} is empty: it has no rows.")
    return pl.concat(frames, how="diagonal_relaxed")


def read_side_table(table: SideTable, config: LogConfig) -> tuple[str, pl.DataFrame]:
    key = key_column(table.key, config)

    def choose(layout: dict[str, str], source: Input) -> dict[str, str]:
        if key not in layout and (name := find_column("id", source.names, source.name)):
            layout[key] = name
        return {column: name for column, name in layout.items() if column in (key, *FACT_ROLES, *config.listed)}

    frame = read_whole(table.path, config_for(table, config), need=[key], choose=choose)
    frame = frame.drop_nulls(key).unique(maintain_order=True)
    repeated = frame[key].filter(frame[key].is_duplicated())
    if len(repeated):
        raise UserError(f"{table.path} has different rows for {table.key} {quoted(repeated[0])}. Keep one of them.")
    return key, frame


def join_facts(frame: pl.DataFrame, key: str, facts: pl.DataFrame) -> pl.DataFrame:
    """Add the table's columns. A value in the log itself wins, for it is what was shown."""
    found = frame.select(key).join(facts, on=key, how="left", maintain_order="left").drop(key)
    return frame.with_columns(
        frame[column.name].fill_null(column) if column.name in frame.columns else column for column in found
    )


def read_click_log(clicks: ClickLog, config: LogConfig) -> pl.DataFrame:
    """The keys of each click, with `click_time` and `dwell` where the file has them."""
    keys = [key_column(key, config) for key in clicks.keys]

    def choose(layout: dict[str, str], _: Input) -> dict[str, str]:
        if "time" in layout and "time" not in keys:
            layout.setdefault("click_time", layout["time"])
        return {column: name for column, name in layout.items() if column in (*keys, "click", "click_time", "dwell")}

    frame = read_whole(clicks.path, config_for(clicks, config), need=keys, choose=choose)
    return frame.filter(pl.col("click") > 0).drop("click") if "click" in frame.columns else frame


def attribute_clicks(
    log: pl.LazyFrame, clicks: pl.DataFrame, keys: Sequence[str], name: str, communicator: Communicator = ALONE
) -> pl.DataFrame:
    """The ROW of each clicked impression, with its first click: a click goes to the last showing before it."""
    has_time, clicks = "time" in log.collect_schema(), clicks.with_row_index(NUMBER)
    shown_columns = dict.fromkeys((*keys, roles.ROW, *(["time"] if has_time else [])))
    showings = collect_sample(log.select(*shown_columns).join(clicks.lazy(), on=keys, how="semi"))
    untimed, joined = clicks, []
    if has_time and "click_time" in clicks.columns and "time" not in keys:
        showings = showings.sort("time", roles.ROW).unique([*keys, "time"], keep="first", maintain_order=True)
        timed = clicks.drop_nulls("click_time").sort("click_time", maintain_order=True)
        joined.append(join_outcomes(showings, timed, keys, pl.col("time"), pl.col("click_time")))
        untimed = clicks.filter(pl.col("click_time").is_null())
    showings = showings.join(untimed, on=keys, how="semi").sort(roles.ROW)
    if not {"page", "ad"} <= set(keys) and showings.select(keys).is_duplicated().any():
        raise UserError(
            f"{name}: a click fits several impressions, and has no time to choose by. "
            'Give a `key` under [log.clicks] that names one impression, such as ["page", "ad"].'
        )
    joined.append(join_outcomes(showings, untimed, keys, pl.lit(0, pl.Int64), pl.lit(0, pl.Int64)))
    found = communicator.pooled(pl.concat(heard for _, heard in joined))
    if found.is_duplicated().any():
        raise UserError(
            f"{name}: a click fits impressions of several shards. Add the user to `key` under [log.clicks]."
        )
    if 0 < (lost := clicks.height - found.height) < clicks.height:
        logger.warning("%s: %d of %d clicks match no impression shown before them.", name, lost, clicks.height)
    return pl.concat(matched for matched, _ in joined).unique(roles.ROW, keep="first").drop(*keys, NUMBER)


def join_outcomes(
    showings: pl.DataFrame, clicks: pl.DataFrame, keys: Sequence[str], shown_at: pl.Expr, clicked_at: pl.Expr
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The clicks that count, with their ROW, and the numbers of all that found a showing. Both are in time order."""
    key = pl.struct(keys).hash() | 1
    shown = showings.select(roles.ROW, key=key, time=shown_at, kind=PAGE)
    heard = clicks.select(key=key, time=clicked_at, kind=CLICK).with_row_index("click")
    # Clocks differ, so a click just before its key's first showing arrives with that showing.
    heard = heard.join(shown.group_by("key").agg(first=pl.min("time")), on="key", maintain_order="left")
    heard = heard.filter(pl.col("time") >= pl.col("first") - CLOCK_SKEW)
    heard = heard.with_columns(time=pl.max_horizontal("time", "first")).drop("first")
    arrivals = pl.concat([shown, heard], how="diagonal").sort("time", maintain_order=True)
    matched = [clicks.clear().with_columns(showings[roles.ROW].clear())]
    # A share of the keys at a time, so that the join's table stays small.
    for _, part in arrivals.group_by(share=pl.col("key") // 2 % (1 + len(arrivals) // _JOIN_ROWS)):
        records = np.ones(len(part), Arrival)  # A showing is a page of one row, with no id.
        records["kind"], records["time"], records["key"] = part["kind"], part["time"], part["key"]
        row_keys = records["key"][is_page := records["kind"] == PAGE]
        records["key"][is_page] = 0
        events, taken = LabelJoin(window=-NEVER).join(Arrivals(records, row_keys, np.ones(len(row_keys), np.float32)))
        rows = part[roles.ROW].filter(is_page).gather(events["row"][events["kind"] == CLICK])
        matched.append(clicks[part["click"].filter(taken & ~is_page)].with_columns(rows))
    return pl.concat(matched), clicks.select(NUMBER)[heard["click"]]


def join_clicks(frame: pl.DataFrame, matched: pl.DataFrame) -> pl.DataFrame:
    frame = join_facts(frame, roles.ROW, matched.with_columns(click=pl.lit(1, pl.Float32)))
    return frame.with_columns(pl.col("click").fill_null(0))


def config_for(file: FileConfig, config: LogConfig) -> LogConfig:
    """The log's settings, but for how this file is written."""
    columns = config.columns | file.columns
    return replace(
        config,
        columns=columns,
        separator=file.separator,
        encoding=file.encoding,
        header=file.header,
        unknown=_by_canonical_name(config),
    )


def _by_canonical_name(config: LogConfig) -> dict[str, Any]:
    return {config.canonical(name) or name: values for name, values in config.unknown.items()}
