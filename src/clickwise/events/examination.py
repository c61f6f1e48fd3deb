"""How likely each slot is to be looked at, apart from how good the ads are that it gets.

A slot's raw click rate holds both. So fit `click rate = examination[slot] x quality[ad]`, by turns: only an ad that was
shown in several slots then says anything of them. An ad also gets better slots on the queries that suit it, so fit
again with a quality for each ad and query. That has fewer clicks to go on, and leans on the first fit.
"""

import numpy as np
import polars as pl

from clickwise.events.encoder import Encoder, slots_at

# The coarser estimate weighs as much as so many clicks.
COARSE_CLICKS = 10.0
MAX_CELLS, MAX_TURNS = 200_000, 200


def cells_of(rows: pl.LazyFrame) -> pl.DataFrame:
    """`rows` have the slot's roles, weighted counts, a code for the `ad`, and any for the ad and `query` together."""
    counts = "clicks", "impressions"
    return rows.group_by(pl.exclude(counts)).agg(pl.sum(*counts)).collect(engine="streaming")


def learn_examination(encoder: Encoder, cells: pl.DataFrame) -> tuple[float, ...]:
    """For each slot, over that of the likeliest."""
    keys = [name for name in ("ad", "query") if name in cells.columns]
    cells = cells.with_columns(slot=slots_at(encoder, cells))
    count = len(encoder.layout.slots)
    clicks, shown = (np.bincount(cells["slot"], cells[name], count) for name in ("clicks", "impressions"))
    examination = (clicks + 2) / (shown + 2 * (shown.sum() + 1) / (clicks.sum() + 0.5))
    for key in keys:
        examination = _refined(examination, cells.select("slot", "clicks", "impressions", item=key))
    # Rounded, since the order of a parallel sum must not change the model.
    return tuple(float(f"{share:.4g}") for share in examination / examination.max())


def _refined(coarse: np.ndarray, cells: pl.DataFrame) -> np.ndarray:
    cells = cells.filter(pl.col("item").is_in(pl.col("item").filter(pl.col("clicks") > 0).implode()))
    cells = cells.group_by("item", "slot").sum().filter(pl.col("item").is_duplicated())
    cells, examination = cells.sort("item", "slot").head(MAX_CELLS), coarse
    item, slot, shown = cells["item"].rle_id().to_numpy(), cells["slot"].to_numpy(), cells["impressions"].to_numpy()
    of_items, of_slots = np.bincount(item, cells["clicks"]), np.bincount(slot, cells["clicks"], len(coarse))
    for _ in range(MAX_TURNS if len(cells) else 0):
        quality = of_items / np.bincount(item, shown * examination[slot])
        expected, before = np.bincount(slot, shown * quality[item], len(coarse)), examination
        examination = (of_slots + COARSE_CLICKS) / (expected + COARSE_CLICKS / coarse)
        if np.ptp(np.log(examination / before)) < 3e-4:
            break
    return examination
