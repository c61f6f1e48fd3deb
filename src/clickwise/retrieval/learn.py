"""Learning query expansions and the relevance model from a sample of a log."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from clickwise.events.discounts import Discounts
from clickwise.events.position_prior import Slot, position_priors
from clickwise.io.reader import Log
from clickwise.io.store import collect_sample, spread
from clickwise.retrieval.expansion import count_pairs
from clickwise.retrieval.lift import Outcomes, learn_lift
from clickwise.retrieval.spelling import as_pairs, without_spaces
from clickwise.retrieval.terms import AD_TEXT, ad_words, words_of_each
from clickwise.state.communicator import ALONE, Communicator, joined

# About an eighth of a log is used, within these bounds. Up to half of that is clicked rows.
MIN_ROWS, MAX_ROWS = 60_000, 1_000_000


def learn_matching(log: Log, discounts: Discounts, previous: dict[str, Any] | None = None) -> dict[str, Any]:
    """A nest of arrays for `Catalogue`, which goes on from `previous`. A log without text adds nothing."""
    return matching_task(log, discounts, previous)()


def matching_task(
    log: Log, discounts: Discounts, previous: dict[str, Any] | None = None, communicator: Communicator = ALONE
) -> Callable[[], dict[str, Any]]:
    """The rest of `learn_matching`, in which shards do not meet. The first learns from the samples of all."""
    previous, texts = previous or {}, [name for name in AD_TEXT if name in log.columns]
    has_text = texts and {"query", "click"} <= {*log.columns}
    samples = communicator.collect(_sample(log, texts, discounts, communicator)) if has_text else []
    return partial(_learned, joined(samples), texts, previous) if samples else lambda: previous


def _learned(rows: pl.DataFrame, texts: list[str], previous: dict[str, Any]) -> dict[str, Any]:
    clicks, impressions = rows["click"].to_numpy(writable=True), rows["impressions"].to_numpy(writable=True)
    if not 0 < clicks.sum() < impressions.sum():
        return previous
    queries = words_of_each(rows["query"], split=lambda text: as_pairs(without_spaces(text))).stemmed()
    keywords = words_of_each(rows[texts[0]]).stemmed()
    # In the regression a clicked row counts as about one, however the log was weighted or sampled.
    unit = np.median(clicks[clicks > 0])
    priors = _position_priors(rows["position"].to_numpy(), clicks / unit, impressions / unit)
    scaled = Outcomes(clicks / unit, impressions / unit, priors)
    return {
        "pairs": count_pairs(queries, keywords, Outcomes(clicks, impressions, priors), previous.get("pairs")),
        "relevance": learn_lift(queries, ad_words(rows).stemmed(dtype=np.uint32), scaled, previous.get("relevance")),
    }


def _sample(log: Log, texts: list[str], discounts: Discounts, communicator: Communicator) -> pl.DataFrame:
    """Rows in time order, whose clicks and impressions are weighted to stand for all rows."""

    def given(name: str) -> pl.Expr:
        return pl.col(name).fill_null(1) if name in log.columns else pl.lit(1)

    is_clicked, rows = pl.col("click") > 0, discounts.without_refused(log.scan())
    counts = rows.select(is_clicked.sum(), pl.len()).collect(engine="streaming").row(0)
    clicked, count = communicator.total(np.array(counts)).tolist()
    budget = min(max(count / 8, MIN_ROWS), MAX_ROWS)
    of_clicked = min(max(budget / 2, budget - (count - clicked)) / max(clicked, 1), 1)
    of_others = min((budget - of_clicked * clicked) / max(count - clicked, 1), 1)
    chance = pl.when(is_clicked).then(of_clicked).otherwise(of_others)
    weight = given("weight").cast(pl.Float64) * discounts.credit / chance
    return collect_sample(
        spread(rows, chance)
        .filter(pl.col("query").is_not_null(), pl.any_horizontal(pl.col(texts).is_not_null()))
        .select(
            "query",
            *texts,
            click=pl.col("click") * weight,
            impressions=given("impressions") * weight,
            position=given("position"),
        )
    )


def _position_priors(positions: np.ndarray, clicks: np.ndarray, impressions: np.ndarray) -> np.ndarray:
    slot = np.searchsorted(np.unique(positions), positions)
    slots = np.zeros(slot.max() + 2, Slot)
    for name, counts in (("clicks", clicks), ("impressions", impressions)):
        slots[name] = np.append(np.bincount(slot, counts), counts.sum())
    return position_priors(slots)[slot]
