"""A log's sales, as the conversion model hears of them."""

import numpy as np
import polars as pl

from clickwise.events.encoder import Encoder, column, encode_frame
from clickwise.events.replay import CHUNK_ROWS
from clickwise.events.text import hash_ids
from clickwise.io.columns import sale_time
from clickwise.io.convert import CLOCK_SKEW
from clickwise.io.label_join import keys_of
from clickwise.io.reader import Log
from clickwise.io.store import collect_sample
from clickwise.models.conversions.inputs import describe
from clickwise.models.conversions.learner import ConversionModel, Sale


def sales_in(log: Log, model: ConversionModel) -> np.ndarray:
    """Those of its rows, and those that it has of clicks in earlier logs. Rows with one key have one `Sale`."""
    layout, found = model.layout, [_of_earlier_clicks(log.other_sales, model)]
    if "conversion" in log.columns and "time" in log.columns:
        sold = log.scan().filter(pl.col("conversion") > 0).drop(*layout.vectors, strict=False)
        for frame in collect_sample(sold).iter_slices(CHUNK_ROWS):
            *_, keys = describe(layout, encode_frame(Encoder(layout), frame))
            values = column(frame, "conversion_value", np.nan) / frame["conversion"].to_numpy()
            found.append(frame.select(key=keys, stamp=sale_time(frame.columns), count="conversion", value=values))
    return as_sales(pl.concat(found, how="vertical_relaxed"))


def as_sales(sales: pl.DataFrame) -> np.ndarray:
    by_key = sales.sort("stamp", maintain_order=True).group_by("key", maintain_order=True)
    merged = by_key.agg(pl.first("stamp", "value"), pl.sum("count"))
    records = np.zeros(len(merged), Sale.dtype)
    for each in merged:
        records[each.name] = each
    return records


def _of_earlier_clicks(orders: pl.DataFrame, model: ConversionModel) -> pl.DataFrame:
    """Each has its `key`, or its page and ad, or else goes to its user's last open click on the ad."""

    def hashed(name: str) -> np.ndarray:
        known = name in orders.columns and (name == "page" or name in model.layout.fields)
        return hash_ids(orders[name].fill_null("").to_list()) if known else np.zeros(len(orders), np.uint64)

    sales = orders.select("key", stamp="conversion_time", value="conversion_value")
    sales = sales.with_columns(**{name: hashed(name) for name in ("page", "user", "ad")}).drop_nulls("stamp")
    clicks = pl.DataFrame(model.open.held).filter(pl.col("user") != 0).sort("time")
    clicks = clicks.select("user", "ad", last="key", stamp=pl.col("time") - CLOCK_SKEW)
    sales = sales.sort("stamp").join_asof(clicks, on="stamp", by=["user", "ad"], check_sortedness=False)
    of_page = pl.when(pl.col("page") != 0).then(
        pl.Series(keys_of(*(sales[name].to_numpy(writable=True) for name in ("page", "ad"))))
    )
    sales = sales.select("stamp", "value", key=pl.coalesce("key", of_page, "last")).drop_nulls("key")
    return sales.unique("key", keep="first").select("key", "stamp", count=pl.lit(1.0), value="value")
