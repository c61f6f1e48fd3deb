"""Training the conversion model: a few passes over the log's clicks, each as a server would have met them."""

from typing import NamedTuple

import numpy as np
import polars as pl

from clickwise.evaluation.columns import click_cost
from clickwise.evaluation.conversions import Conversions, measure_conversions
from clickwise.events.discounts import Discounts
from clickwise.events.encoder import Encoder, column, encode_frame
from clickwise.events.layout import RowLayout
from clickwise.events.records import Rows
from clickwise.events.replay import CHUNK_ROWS
from clickwise.features.bayesian_lr import MAX_INFORMATION
from clickwise.io.columns import sale_time
from clickwise.io.reader import Log
from clickwise.models.conversions.delay import share_by
from clickwise.models.conversions.inputs import describe
from clickwise.models.conversions.learner import ConversionModel
from clickwise.models.conversions.open_clicks import OpenClick
from clickwise.models.conversions.sales import as_sales, sales_in
from clickwise.schema.roles import DAY, ROW, SECOND
from clickwise.state.communicator import Communicator, joined
from clickwise.state.stores import State
from clickwise.system.progress import logger

MIN_SALES = 10
MEMORY = 21 * DAY  # A weight remembers as many sales as came in so long.
# Between the pass that finds the delay and the last, passes over up to so many clicks in all settle the priors.
SETTLING_CLICKS, MAX_SETTLING_PASSES = 300_000, 3


class Clicks(NamedTuple):
    facts: pl.DataFrame
    places: np.ndarray
    values: np.ndarray


def has_clicks_only(log: Log) -> bool:
    shown = pl.col("impressions") if "impressions" in log.columns else 1
    return "conversion" in log.columns and log.scan().select((pl.col("click") == shown).all()).collect().item()


def fit_conversions(
    log: Log, layout: RowLayout, discounts: Discounts, test_row: int, communicator: Communicator
) -> tuple[State, Conversions] | None:
    """On the first shard: the state, and the figures of the clicks from the row `test_row` on."""
    if "conversion" not in log.columns:
        return None
    model = ConversionModel(layout, log.config.conversion_window)
    end = log.scan().select(pl.max("time")).collect().item() if layout.timed else 0
    own = _clicks(log, layout, discounts, test_row), sales_in(log, model), end, has_clicks_only(log)
    if not (shards := communicator.collect(own)):
        return None
    parts, sales, ends, clicks_only = zip(*shards, strict=True)
    facts, places, values = map(joined, zip(*parts, strict=True))
    facts, heard, end = facts.with_row_index("at").sort("time", ROW), np.concatenate(sales), max(ends)
    if not layout.timed:  # Each click's sale is known by the next.
        facts = facts.with_columns(key=pl.col(ROW).cast(pl.UInt64).hash() | 1, time=pl.int_range(pl.len()) * SECOND)
        facts, end = facts.with_columns(sale_time="time"), len(facts) * SECOND
        each = pl.col("conversion_value") / pl.col("conversion")
        heard = as_sales(
            facts.filter(pl.col("conversion") > 0).select("key", stamp="time", count="conversion", value=each)
        )
    facts = facts.filter(pl.col("time") < end)  # The fold is still owed the others.
    known = heard[heard["stamp"] < end]
    if len(known) < MIN_SALES:
        logger.warning("%s has only %d sales by its last row, so conversions are not learned.", log.name, len(known))
        return None
    clicks = Clicks(facts, places[facts["at"].to_numpy()], values[facts["at"].to_numpy()])
    amounts = known["value"][known["value"] > 0].astype(float)
    model.status["memory"] = max(known["count"][known["stamp"] > end - MEMORY].sum(), MAX_INFORMATION)
    model.status["clicks_only"] = all(clicks_only)
    if len(amounts) >= MIN_SALES:
        model.status["log_value"], model.status["noise"] = np.log(amounts).mean(), max(np.log(amounts).var(), 0.02)
    for _ in range(2 + min(SETTLING_CLICKS // len(facts), MAX_SETTLING_PASSES)):
        pconversion, value = _replay(model, clicks, heard, end, amounts)
    scored = facts.with_columns(pconversion=pconversion, pvalue=value).filter("is_tested")
    due = share_by(model.table.values, end - scored["time"].to_numpy())
    return model.bequeath(), measure_conversions(scored.with_columns(due=due), end, model.table.values)


def _replay(model: ConversionModel, clicks: Clicks, sales: np.ndarray, end: int, amounts: np.ndarray) -> list:
    """From the start, with the delay and the priors that the pass before has left."""
    status, is_first = model.status, not model.table.values["clicks"].any()
    rate = min(max(model.refit_delay(), 1e-6), 0.99)
    model.table.values[["clicks", "sales", "cursor"]] = 0
    model.clear_weights()
    status["time"], status["log_odds"], status["missing"] = -(2**60), np.log(rate / (1 - rate)), 0
    if model.has_values:  # As if from 20 usual sales.
        status["values"], status["predicted"] = 20 * amounts.mean(), 20 * np.exp(status["log_value"])
    model.sales.restore({"entries": sales, "payload": np.zeros((len(sales), 0), np.float32)})
    records = np.zeros(len(clicks.facts), OpenClick)
    for name in OpenClick.fields[:-1]:
        records[name] = clicks.facts["clicks" if name == "unsold" else name]
    model.open.ends["end"], model.open.records, model.open.places, model.open.values = 0, records, *clicks[1:]
    priors = {name: store.values.copy() for name, store in model.items() if name.endswith("priors")}
    outputs = model.replay(end)
    for name in priors if is_first else ():  # With no delay yet, it saw only the sales.
        model[name].values[:] = priors[name]
    return outputs


def _clicks(log: Log, layout: RowLayout, discounts: Discounts, test_row: int) -> Clicks:
    encoder, parts, first = Encoder(layout), [], 0
    for frame in log.chunks(CHUNK_ROWS):
        frame = frame.with_columns(
            _is_tested=pl.int_range(first, first + len(frame)) >= test_row, _credit=discounts.credit
        )
        first, is_clicked = first + len(frame), (frame["click"] > 0) & (frame["_credit"] > 0)
        if encoder.ad_vectors:  # An ad's vector may have come on a row that was not clicked.
            rows, at = encode_frame(encoder, frame, shown=True), is_clicked.arg_true().to_numpy()
            rows = Rows(*(part if part is rows.terms else part[at] for part in rows))
            frame = frame.filter(is_clicked)
        elif (frame := frame.filter(is_clicked)).is_empty():
            rows = encoder.no_rows()
        else:
            rows = encode_frame(encoder, frame)
        places, values, keys = describe(layout, rows)
        ids = {
            name: rows.ids[:, layout.fields.index(name)].copy()
            if name in layout.fields
            else np.zeros(len(frame), np.uint64)
            for name in ("user", "ad")
        }
        times = [name for name in ("click_time", "time") if name in frame.columns]
        facts = frame.select(
            ROW,
            "conversion",
            *(pl.Series(name, each) for name, each in (ids | {"key": keys}).items()),
            time=pl.coalesce(times) if layout.timed else pl.col(ROW),
            sale_time=sale_time(frame.columns) if layout.timed else pl.col(ROW),
            clicks="click",
            weight=pl.col("_credit") * pl.Series(column(frame, "weight", 1), dtype=pl.Float32),
            conversion_value=pl.Series(column(frame, "conversion_value", np.nan), dtype=pl.Float64, nan_to_null=True),
            price=click_cost(layout, frame.columns),
            is_tested="_is_tested",
        )
        parts.append(Clicks(facts, places, values))
    return Clicks(*map(joined, zip(*parts, strict=True)))
