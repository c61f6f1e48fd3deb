"""How likely each slot is to be looked at, apart from how good the ads are that it gets.

A slot's raw click rate holds both. So fit `click rate = examination[slot] x quality[ad]`, by turns: only an ad that was
shown in several slots then says anything of them. Randomised pages count as one ad.
"""

import numpy as np
import polars as pl

from clickwise.events.encoder import Encoder, slots_at

# The raw rates weigh as much as so many clicks.
RAW_CLICKS = 10.0
MAX_CELLS, MAX_TURNS = 200_000, 200


def learn_examination(encoder: Encoder, rows: pl.LazyFrame) -> tuple[float, ...]:
    """For each slot, over that of the likeliest. `rows` have `ad`, the slot's roles, and weighted counts."""
    places = [name for name in ("placement", "position") if name in rows.collect_schema()]
    cells = rows.group_by("ad", *places).agg(pl.sum("clicks", "impressions")).collect(engine="streaming")
    cells = cells.with_columns(slot=slots_at(encoder, cells)).sort("ad", "slot", "clicks", "impressions")
    count = len(encoder.layout.slots)
    clicks, shown = (np.bincount(cells["slot"], cells[name], count) for name in ("clicks", "impressions"))
    examination = raw = (clicks + 2) / (shown + 2 * (shown.sum() + 1) / (clicks.sum() + 0.5))
    cells = cells.filter((pl.sum("clicks") > 0).over("ad"), (pl.col("slot").n_unique() > 1).over("ad")).head(MAX_CELLS)
    ad, slot, shown = cells["ad"].rle_id().to_numpy(), cells["slot"].to_numpy(), cells["impressions"].to_numpy()
    of_ads, of_slots = np.bincount(ad, cells["clicks"]), np.bincount(slot, cells["clicks"], count)
    for _ in range(MAX_TURNS if len(cells) else 0):
        quality = of_ads / np.bincount(ad, shown * examination[slot])
        expected, before = np.bincount(slot, shown * quality[ad], count), examination
        examination = (of_slots + RAW_CLICKS) / (expected + RAW_CLICKS / raw)
        if np.ptp(np.log(examination / before)) < 3e-4:
            break
    # Rounded, since the order of a parallel sum must not change the model.
    return tuple(float(f"{share:.4g}") for share in examination / examination.max())
