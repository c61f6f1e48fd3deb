"""The little of a layout that is settled with labels. They come from the train span alone, so reports stay honest."""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from clickwise.events.discounts import Discounts
from clickwise.events.encoder import Encoder, encode_frame
from clickwise.events.examination import cells_of, learn_examination
from clickwise.events.layout import RowLayout
from clickwise.io.reader import Log
from clickwise.io.store import collect_sample, spread
from clickwise.state.communicator import Communicator

SAMPLE_ROWS, EXAMINED_ROWS = 100_000, 2_000_000


class Labelled(NamedTuple):
    ids: np.ndarray  # uint64 [field, row]
    clicks: np.ndarray
    impressions: np.ndarray


class TrainSpan:
    def __init__(
        self, log: Log, rows: int, discounts: Discounts, layout: RowLayout, communicator: Communicator
    ) -> None:
        def given(name: str) -> pl.Expr:
            return pl.col(name).cast(pl.Float64) if name in log.columns else pl.lit(1.0, pl.Float64)

        self._encoder, self._count, self._roles = Encoder(layout), communicator.total(rows), log.columns
        self._communicator = communicator
        weight = given("weight") * discounts.credit
        weighted = {"clicks": pl.col("click") * weight, "impressions": given("impressions") * weight}
        self._rows = discounts.without_refused(log.scan().head(rows)).with_columns(
            **{f"_{k}": v for k, v in weighted.items()}
        )

    def sample(self) -> Labelled:
        """Scaled to one impression a row."""
        fields = self._encoder.layout.fields
        frame = collect_sample(spread(self._rows, SAMPLE_ROWS / self._count).select(*fields, "_clicks", "_impressions"))
        frame = self._communicator.pooled(frame)
        counts = frame.select("_clicks", "_impressions").to_numpy().T.copy()
        return Labelled(encode_frame(self._encoder, frame).ids.T.copy(), *(counts / max(counts[1].mean(), 1e-9)))

    def examination(self) -> tuple[float, ...]:
        if not self._encoder.layout.has_positions or "ad" not in self._roles:
            return ()
        keys = {"ad": pl.col("ad").hash()}
        if "query" in self._roles:
            keys["query"] = pl.col("query").hash(1) ^ keys["ad"]
        if "randomized" in self._roles:  # Such pages count as one ad.
            keys = {name: pl.when("randomized").then(0).otherwise(key) for name, key in keys.items()}
        places = (name for name in ("placement", "position") if name in self._roles)
        rows = self._rows.select(*places, **keys, clicks="_clicks", impressions="_impressions")
        cells = cells_of(rows.filter(pl.col("ad") % (1 + self._count // EXAMINED_ROWS) == 0))
        return self._communicator.on_first(partial(learn_examination, self._encoder), cells)
