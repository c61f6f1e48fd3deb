"""The ads that may be shown: their fields, and the terms on which they run."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from clickwise.errors import UserError
from clickwise.io.sides import join_facts
from clickwise.io.vectors import check_sizes
from clickwise.retrieval.ads import RUNS, agreed, read_ads
from clickwise.retrieval.cells import Cells, Columns
from clickwise.retrieval.directory import directory_of
from clickwise.retrieval.eligibility import Eligibility
from clickwise.retrieval.index import KIND, LANGUAGE
from clickwise.retrieval.languages import ENGLISH
from clickwise.retrieval.ranking import ADS_PER_TURN
from clickwise.retrieval.selection import Selector
from clickwise.retrieval.terms import BLOCK
from clickwise.schema.config import LogConfig
from clickwise.schema.money import NO_BUDGET
from clickwise.schema.values import quoted


class Catalogue:
    """Never changes, so threads may share it. To reload, make another.

    `fields` names the canonical fields that it has. It has a `selector` if it has bids, and keywords or topics.
    `sale` is the usual chance and value of a sale, by which ads with a target are ordered before they are scored.
    """

    def __init__(
        self,
        path: Any,
        log_config: LogConfig,
        matching_state: dict[str, Any] | None = None,
        vector_sizes: Mapping[str, int] | None = None,
        languages: Sequence[str] = (ENGLISH,),
        sale: tuple[float, float] = (0, 0),
    ) -> None:
        self.name = os.fspath(path) if isinstance(path, str | os.PathLike) else "The ad catalogue"
        ads = read_ads(path, log_config, self.name, languages)
        rows, self.fields = ads.rows, ads.fields
        check_sizes(rows, vector_sizes or {}, self.name)
        self._vectors = {field: _by_ad(rows, field, self.name) for field in log_config.vectors if field in self.fields}
        plain = [field for field in self.fields if field not in self._vectors]
        shared = _shared_fields(rows.select(*plain, RUNS))
        if shared.height:
            rows = join_facts(rows, "ad", shared.drop("keyword", "bid", strict=False))
        bids = _usual_bids(rows, sale, self.name)
        rows = _best_first(rows.drop(self._vectors).with_columns(_bid=bids))
        self._cells = Cells(pl.concat([rows.select(plain), shared.select(plain)]))
        self._row_of = _first_rows(rows)
        self._row_of.update((ad, len(rows) + at) for ad, at in _first_rows(shared).items())
        self.eligibility = Eligibility(ads._replace(rows=rows))
        self.directory = directory_of(rows, self.eligibility.rules.owners)
        terms = self.directory.terms
        self.has_budgets = bool((terms["budget"] != NO_BUDGET).any())
        self.has_targets = bool(terms["target_cpa"].any() or terms["target_roas"].any())
        self.has_terms = self.has_budgets or self.has_targets or bool(terms["reserve"].any())
        can_select = bids is not None and {"keyword", "topic"} & {*self.fields}
        self.selector = Selector(rows, self.eligibility, self._cells, matching_state or {}) if can_select else None

    def __len__(self) -> int:
        return len(self._row_of)

    def rows_of(self, ads: Sequence[str]) -> np.ndarray:
        """Of an ad that has several, the row lacks the fields that differ between them. An unknown ad's lacks all."""
        return np.array([self._row_of.get(ad, -1) for ad in ads], np.int32)

    def columns(self, rows: np.ndarray, fields: Collection[str]) -> Columns:
        """Those of these fields that it has. A missing text is "", and any other missing value is None."""
        columns = self._cells.take(rows, fields)
        for field, known in self._vectors.items():
            if field in fields:
                columns[field] = list(map(known.get, self._cells.take(rows, ["ad"])["ad"]))
        return columns


def _shared_fields(rows: pl.DataFrame) -> pl.DataFrame:
    """For each ad that has several rows, the fields on which they do not disagree. A paused row's bid is none."""
    several = rows.filter(pl.col("ad").is_duplicated()).drop_nulls("ad")
    several = several.with_columns(pl.when(RUNS).then(pl.selectors.by_name("bid", require_all=False))).drop(RUNS)
    return several.group_by("ad").agg(map(agreed, several.drop("ad").columns))


def _usual_bids(rows: pl.DataFrame, sale: tuple[float, float], name: str) -> pl.Expr | None:
    chance, value = sale
    bids = {"bid": pl.col("bid"), "_target_cpa": pl.col("_target_cpa") * chance}
    bids["_target_roas"] = chance * value / pl.col("_target_roas")
    for column, known, what in ("_target_cpa", chance, "conversions"), ("_target_roas", chance * value, "their values"):
        if column in rows.columns and rows[column].count() and not known:
            raise UserError(f"{name} has `{column[1:]}`, and the model knows no {what}. Train it on a log with them.")
    given = [bid for column, bid in bids.items() if column in rows.columns]
    return pl.min_horizontal(given).fill_null(0) if given else None


def _first_rows(rows: pl.DataFrame) -> dict[str, int]:
    found: dict[str, int] = {}
    for block in rows.with_row_index("_at").select("ad", "_at").drop_nulls().reverse().iter_slices(BLOCK):
        found.update(zip(block["ad"].to_list(), block["_at"].to_list(), strict=True))
    return found


def _by_ad(ads: pl.DataFrame, field: str, name: str) -> dict[str, bytes]:
    """Each ad's vector, once however many keywords it has."""
    pairs = ads.select("ad", field).drop_nulls().unique(maintain_order=True)
    for ad in pairs["ad"].filter(pairs["ad"].is_duplicated()).head(1):
        raise UserError(f"{name}: ad {quoted(ad)} has different vectors in '{field}'. Keep one of them.")
    return dict(pairs.iter_rows())


def _best_first(ads: pl.DataFrame) -> pl.DataFrame:
    """By bid, with advertisers taking turns on each keyword. The order of the file does not matter."""
    ads = ads.sort(~pl.col(RUNS), -pl.col("_bid").cast(pl.Float64), "ad", "keyword", KIND, LANGUAGE, nulls_last=True)
    turn = pl.int_range(pl.len()).over(pl.struct("advertiser", "keyword", KIND, LANGUAGE).hash()) // ADS_PER_TURN
    return ads.sort(~pl.col(RUNS), pl.when(pl.col("advertiser").is_null()).then(0).otherwise(turn), maintain_order=True)
