"""The ads that may be shown: their fields, and the terms on which they run."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl

from clickwise.errors import UserError
from clickwise.io.sides import join_facts
from clickwise.io.vectors import check_sizes
from clickwise.retrieval.ads import RUNS, agreed, read_ads
from clickwise.retrieval.controls import MONEY
from clickwise.retrieval.eligibility import Eligibility
from clickwise.retrieval.index import KIND, LANGUAGE
from clickwise.retrieval.languages import ENGLISH
from clickwise.retrieval.selection import ADS_PER_TURN, Selector
from clickwise.retrieval.terms import BLOCK
from clickwise.schema.config import LogConfig
from clickwise.schema.money import NO_BUDGET, micros, payer_of
from clickwise.schema.values import quoted


class Terms(NamedTuple):
    """What a row may pay. A target that it lacks is 0."""

    payer: str = ""  # If it has a budget or a target.
    budget: int = NO_BUDGET  # In millionths.
    reserve: float = 0.0
    target_cpa: float = 0.0
    target_roas: float = 0.0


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
        self._records = _Records(pl.concat([rows.select(plain), shared.select(plain)]))
        self._row_of, self._row_of_campaign = (
            _first_rows(rows, "ad"),
            _first_rows(rows, "campaign", pl.col("ad").is_null()),
        )
        self._shared_of = {ad: len(rows) + at for ad, at in _first_rows(shared, "ad").items()}
        self.eligibility = Eligibility(ads._replace(rows=rows))
        self._take_terms(rows)
        can_select = bids is not None and {"keyword", "topic"} & {*self.fields}
        self.selector = Selector(rows, self.eligibility, self.record, matching_state or {}) if can_select else None

    def _take_terms(self, rows: pl.DataFrame) -> None:
        """Rows with the same terms share them."""
        columns = [pl.col(f"_{name}") if f"_{name}" in rows.columns else pl.lit(None, pl.Float64) for name in MONEY]
        rows = rows.select("campaign", "ad", **dict(zip(MONEY, columns, strict=True)))
        has_account = pl.any_horizontal(pl.col("daily_budget", "target_cpa", "target_roas").is_not_null())
        rows = rows.with_columns(
            pl.when(has_account).then("campaign"), pl.when(has_account, pl.col("campaign").is_null()).then("ad")
        )
        distinct = rows.unique().with_row_index()
        self._terms = [
            Terms(
                payer_of(campaign, ad) if campaign or ad else "",
                NO_BUDGET if budget is None else micros(budget),
                *(amount or 0.0 for amount in rest),
            )
            for _, campaign, ad, budget, *rest in distinct.iter_rows()
        ]
        self.has_terms = self._terms != [Terms()]
        self._terms_at = (
            rows.join(distinct, rows.columns, "left", nulls_equal=True, maintain_order="left")["index"].to_numpy().data
        )
        self.budgets = {terms.payer: terms.budget for terms in self._terms if terms.budget != NO_BUDGET}

    def __len__(self) -> int:
        return len(self._row_of)

    def rows_of(self, ads: Sequence[str], campaigns: Sequence[str]) -> list[int]:
        """Each ad's best row, or else its campaign's own, or else -1."""
        of_ad, of_campaign = self._row_of.get, self._row_of_campaign.get
        return [of_ad(ad, of_campaign(campaign, -1)) for ad, campaign in zip(ads, campaigns, strict=True)]

    def terms_of(self, row: int) -> Terms:
        return self._terms[self._terms_at[row]] if row >= 0 else _NO_TERMS

    def terms_as_sent(self, rows: Sequence[int], campaigns: Sequence[str], ads: Sequence[str]) -> list[Terms]:
        """The budget is that of the campaign which the request names, since that one is charged."""
        found, budgets = list(map(self.terms_of, rows)), self.budgets
        return [
            terms
            if terms.payer == payer or not (terms.payer or payer in budgets)
            else terms._replace(payer=payer, budget=budgets.get(payer, terms.budget))
            for terms, payer in zip(found, map(payer_of, campaigns, ads), strict=True)
        ]

    def fields_of(self, ad: str) -> dict[str, Any]:
        """An ad's fields, or none for an unknown ad. A field that is missing, or differs by keyword, is None."""
        row = self._shared_of.get(ad, self._row_of.get(ad))
        return {} if row is None else self.record(row)

    def record(self, row: int) -> dict[str, Any]:
        record = self._records[row]
        for field, cells in self._vectors.items():
            record[field] = cells.get(record["ad"])
        return record


_NO_TERMS = Terms()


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


def _first_rows(rows: pl.DataFrame, column: str, wanted: pl.Expr | bool = True) -> dict[str, int]:
    found: dict[str, int] = {}
    for block in (
        rows.with_row_index("_at").filter(wanted).select(column, "_at").drop_nulls().reverse().iter_slices(BLOCK)
    ):
        found.update(zip(block[column].to_list(), block["_at"].to_list(), strict=True))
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


class _Records:
    """Rows as JSON in a few buffers: compact, and far quicker to fetch one by one than a data frame's."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self._decode = msgspec.json.Decoder().decode
        self._blocks = []
        for block in frame.iter_slices(BLOCK):
            data = block.write_ndjson().encode()
            ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
            self._blocks.append((data, np.append(0, ends).data))

    def __getitem__(self, row: int) -> dict[str, Any]:
        data, bounds = self._blocks[row // BLOCK]
        return self._decode(data[bounds[row % BLOCK] : bounds[row % BLOCK + 1]])
