"""Sales that were logged apart from their clicks: in an order table, or in an export that lacks their pages."""

import polars as pl

from clickwise.io import sides
from clickwise.io.columns import find_column, find_layout, key_column
from clickwise.io.deletions import carried_words, spread_words
from clickwise.io.inputs import Input, find_inputs
from clickwise.io.store import collect_sample
from clickwise.schema.config import LogConfig, OrderLog
from clickwise.schema.roles import ROW
from clickwise.state.communicator import Communicator
from clickwise.system.progress import logger

COLUMN = "clickwise_sales"
OTHER_SALES = pl.Schema({"key": pl.UInt64, "conversion_time": pl.Int64, "conversion_value": pl.Float64})
_ORDER = "_order"
_NAMES = {"conversion_value": ("value", "amount", "revenue", "total"), _ORDER: ("order_id", "order", "transaction_id")}


def order_keys(orders: OrderLog, config: LogConfig) -> list[str]:
    """By default the page and the ad, or the user and the ad if the table has no page."""
    if orders.key is not None:
        return [key_column(key, config) for key in ([orders.key] if isinstance(orders.key, str) else orders.key)]
    own = sides.config_for(orders, config)
    first = find_inputs(orders.path, own)[0]
    return ["page" if "page" in find_layout(first.names, own, first.name) else "user", "ad"]


def read_orders(orders: OrderLog, keys: list[str], config: LogConfig) -> pl.DataFrame:
    """The keys of each, with its time and value. One whose id comes again for the same keys counts once."""

    def choose(layout: dict[str, str], source: Input) -> dict[str, str]:
        if "time" in layout and "time" not in keys:
            layout.setdefault("conversion_time", layout["time"])
        for column, names in _NAMES.items():
            for name in filter(None, (find_column(name, source.names, source.name) for name in names)):
                layout.setdefault(column, name)
        return {column: name for column, name in layout.items() if column in (*keys, _ORDER, *OTHER_SALES)}

    frame = sides.read_whole(orders.path, sides.config_for(orders, config), need=keys, choose=choose)
    frame = pl.concat([pl.DataFrame(schema=OTHER_SALES), frame], how="diagonal_relaxed")
    frame = frame.sort("conversion_time", nulls_last=True, maintain_order=True)
    if _ORDER in frame.columns:
        frame = frame.filter(pl.struct(_ORDER, *keys).is_first_distinct() | pl.col(_ORDER).is_null()).drop(_ORDER)
    return frame.drop_nulls(keys)


def attribute_orders(
    log: pl.LazyFrame, orders: pl.DataFrame, keys: list[str], config: LogConfig, communicator: Communicator
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The ROW of each click that has an order, with its first; and the orders that found no click."""
    assert config.conversions
    times = [name for name in ("click_time", "time") if name in log.collect_schema()]
    orders, clicked_at = orders.with_row_index(sides.NUMBER), pl.coalesce(times) if times else pl.col(ROW)
    clicked = log.filter(pl.col("click") > 0).select(*keys, ROW, _at=clicked_at)
    clicks = collect_sample(clicked.join(orders.lazy(), on=keys, how="semi")).sort("_at", ROW)
    # An order without a time goes to the last click.
    sold_at = pl.col("conversion_time").fill_null(2**61) if times else pl.lit(2**61, pl.Int64)
    matched, heard = sides.join_outcomes(clicks, orders, keys, pl.col("_at"), sold_at)
    others = orders.join(communicator.pooled(heard), on=sides.NUMBER, how="anti")
    if len(others):
        logger.info(
            "%s: %d of %d orders match no click of this log.", config.conversions.path, len(others), len(orders)
        )
    sales = matched.select(ROW, "conversion_time", "conversion_value", conversion=pl.lit(1, pl.Float32))
    return sales.drop(*["conversion_time"] * (not times)), others.drop(sides.NUMBER)


def sales_column(sales: pl.DataFrame, rows: int) -> pl.Expr:
    """The column for an export of so many rows. Its first cells hold `KEY:TIME:VALUE`."""
    words = [
        f"{key:016x}:{time}:{'' if value is None else value}" for key, time, value in sales.select(*OTHER_SALES).rows()
    ]
    return spread_words(words, rows).alias(COLUMN)


def read_carried_sales(source: Input, memory: int) -> pl.DataFrame:
    def sale(key: str, time: str, value: str) -> tuple[int, int, float | None]:
        return int(key, 16) % 2**64, int(time) % 2**62, float(value) if value else None

    return pl.DataFrame(carried_words(source, COLUMN, memory, sale), OTHER_SALES, orient="row")
