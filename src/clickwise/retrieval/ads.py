"""Reading and checking a file of ads, keywords, bids and controls."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from clickwise.errors import UserError
from clickwise.io.convert import Readers
from clickwise.io.inputs import Input
from clickwise.io.sides import read_whole
from clickwise.retrieval import controls
from clickwise.retrieval.controls import AD, ADVERTISER, CAMPAIGN, TARGETED
from clickwise.retrieval.index import BROAD, EXACT, KIND, LANGUAGE, MATCH_TYPES, PHRASE
from clickwise.schema.config import LogConfig
from clickwise.schema.roles import VALUE_SEPARATOR
from clickwise.schema.values import quoted
from clickwise.system.progress import logger

AD_ROLES = ("ad", "campaign", "advertiser", "topic", "keyword", "title", "body", "domain", "bid")
OWNERS = (AD, CAMPAIGN, ADVERTISER)
# A control's name has this before it, so that none is taken for a field.
MARK = "_"
RUNS, ROW_NUMBER = "_runs", "_row_number"
KEYWORD_SEPARATORS = f"[;|\n{VALUE_SEPARATOR}]"
LONGEST_KEYWORD = 200
# What a row takes from the other rows of its ad, or from a row that has only a campaign.
_INHERITED = ("start", "end", "language", *controls.MONEY, *TARGETED)


class Ads(NamedTuple):
    """`rows` has one for each keyword and language of each ad, and one without an ad for each campaign's own row."""

    rows: pl.DataFrame  # Canonical fields, KIND, LANGUAGE, RUNS and the controls that it has.
    fields: tuple[str, ...]
    negatives: pl.DataFrame  # `keyword`, KIND, and whom it holds for: an `owner` among OWNERS, and its `id`.


def read_ads(source: Any, config: LogConfig, name: str, languages: Sequence[str]) -> Ads:
    columns = _Columns(config)
    table = read_whole(source, config, need=["ad"], choose=columns.choose, readers=columns.readers)
    if columns.left_out:
        logger.info("%s: left out these columns, which mean nothing here: %s.", name, ", ".join(columns.left_out))
    fields = tuple(field for field in table.columns if not field.startswith(MARK) or field in config.listed)
    absent = {field: pl.lit(None, pl.String) for field in (*OWNERS, "keyword") if field not in fields}
    table = table.with_columns(**absent).with_row_index(ROW_NUMBER, 1)

    def refuse(rows: pl.DataFrame, is_bad: pl.Expr, column: str, problem: str) -> None:
        for row, ad, value in (
            rows.lazy().filter(is_bad).select(ROW_NUMBER, "ad", value=column).head(1).collect().rows()
        ):
            who = f"ad {quoted(ad)}" if ad else "it"
            where = f"{name}, row {row}, column '{columns.names.get(column, column)}'"
            raise UserError(f"{where}: {who} has {problem.format(quoted(value))}")

    table = _with_status(table)
    is_negative, has_keyword = pl.col("_is_negative"), pl.col("keyword").is_not_null()
    listed = _listed_negatives(table)
    table = _with_keywords(table)
    has_owner = pl.any_horizontal(pl.col(CAMPAIGN, ADVERTISER).is_not_null())
    refuse(table, pl.col("ad").is_null() & (~has_owner | (has_keyword & ~is_negative)), "ad", "no ad id.")
    too_long = f"a keyword of over {LONGEST_KEYWORD} characters: {{}}."
    refuse(table, pl.col("keyword").str.len_chars() > LONGEST_KEYWORD, "keyword", too_long)
    negatives = pl.concat([listed, _with_owner(table.filter(is_negative, has_keyword, RUNS))]).drop_nulls().unique()
    table = _inheriting(table, is_negative)
    if "_daily_budget" in table.columns:
        budget, payer = (
            pl.col("_daily_budget"),
            (CAMPAIGN, pl.when(pl.col(CAMPAIGN).is_null()).then(pl.col(AD)).alias("_payer")),
        )
        table = table.with_columns(_first=budget.drop_nulls().first().over(payer))
        problem = "the budget {}, and an earlier row gives its campaign, or the ad, another."
        refuse(table, budget != pl.col("_first"), "_daily_budget", problem)
        table = table.with_columns(_daily_budget="_first").drop("_first")
    table = table.filter(~is_negative)
    if bids := [column for column in ("bid", "_target_cpa", "_target_roas") if column in table.columns]:
        has_none = pl.all_horizontal(pl.col(bids).is_null())
        refuse(table, has_keyword & pl.col(RUNS) & has_none, "keyword", "no bid for the keyword {}.")
    if len(targets := [column for column in bids if column != "bid"]) > 1:
        refuse(table, pl.all_horizontal(pl.col(targets).is_not_null()), targets[1], "both targets. Keep one.")
    own = pl.col("_language").replace("", None) if "_language" in table.columns else pl.lit(None, pl.String)
    table = table.with_columns(own.fill_null(";".join(languages)).alias(LANGUAGE))
    return Ads(_exploded(table, LANGUAGE), fields, negatives)


class _Columns:
    """Chooses a catalogue's columns, and notes how to read its controls."""

    def __init__(self, config: LogConfig) -> None:
        self._config, self.names, self.left_out = config, dict[str, str](), list[str]()
        self.readers: Readers = {}

    def choose(self, layout: dict[str, str], found: Input) -> dict[str, str]:
        wanted = dict.fromkeys((*AD_ROLES, *self._config.listed))
        chosen = {role: layout[role] for role in wanted if role in layout and role not in ("user", "query", *TARGETED)}
        # Here `country` is whom an ad is meant for, and not who is searching.
        named = {role: layout[role] for role in TARGETED if role in layout}
        for name in (name for name in found.names if name not in (*chosen.values(), *named.values())):
            if control := controls.control_of(name, lambda name=name: found.head([name])[name]):  # type: ignore[misc]
                if control in named:
                    raise UserError(f"{found.name} has both '{named[control]}' and '{name}'. Keep one of them.")
                named[control] = name
        self.readers |= {MARK + control: controls.reader_of(control, self._config) for control in named}  # type: ignore[operator]
        self.names |= (chosen := chosen | {MARK + control: name for control, name in named.items()})
        self.left_out = [name for name in found.names if name not in chosen.values()]
        return chosen


def _with_status(table: pl.DataFrame) -> pl.DataFrame:
    """A campaign's status holds for all its rows, and so does any status on a row that has only the campaign."""
    runs = pl.lit(True)
    for column in (column for column in table.columns if column.startswith("_status:")):
        scope, stated = column.split(":")[1], pl.col(column)
        if scope in OWNERS:
            runs &= stated.all().over(scope) | (pl.col(scope).is_null() & stated.fill_null(True))
        else:
            of_campaign = stated.filter(pl.col("ad").is_null() & pl.col("keyword").is_null()).all().over(CAMPAIGN)
            of_ad = (
                stated.any().over("ad")
                | stated.is_null().all().over("ad")
                | column.endswith(("keywordstatus", "keywordstate"))
            )
            runs &= stated.fill_null(of_ad | pl.col("ad").is_null()) & (of_campaign | pl.col(CAMPAIGN).is_null())
    return table.with_columns(runs.alias(RUNS)).drop(pl.selectors.starts_with("_status:"))


def _with_keywords(table: pl.DataFrame) -> pl.DataFrame:
    """A row for each keyword, without its marks, and with its KIND, whether it is negative, and for whom."""
    table = _exploded(table.with_columns(controls.keyword_lists(table["keyword"], KEYWORD_SEPARATORS)), "keyword")
    keyword = pl.col("keyword")
    said = pl.concat_str(pl.lit(""), pl.selectors.by_name("_match", "_row_type", require_all=False), ignore_nulls=True)
    has_minus = keyword.str.contains(r'^-[\p{L}\["]').fill_null(False)
    is_flagged = pl.col("_is_negative").fill_null(False) if "_is_negative" in table.columns else False
    table = table.with_columns(
        keyword=pl.when(has_minus).then(keyword.str.slice(1)).otherwise(keyword),
        _is_negative=has_minus | is_flagged | said.str.contains("negative"),
        _is_campaigns=said.str.starts_with("campaignnegative") | said.str.ends_with("campaignnegativekeyword"),
    )
    is_bracketed, is_quoted = keyword.str.contains(r"^\[.*\]$"), keyword.str.contains(r'^["“„].*["”“]$')
    stated = said.str.extract("|".join(MATCH_TYPES), 0).replace_strict(MATCH_TYPES, range(3), default=None)
    marked = pl.when(is_bracketed).then(EXACT).when(is_quoted).then(PHRASE).otherwise(BROAD)
    return table.with_columns(
        stated.fill_null(marked).cast(pl.Int8).alias(KIND),
        pl.when(is_bracketed | is_quoted).then(keyword.str.slice(1).str.head(-1)).otherwise(keyword).alias("keyword"),
    )


def _listed_negatives(table: pl.DataFrame) -> pl.DataFrame:
    cells = pl.col("_negative_keywords") if "_negative_keywords" in table.columns else pl.lit(None, pl.String)
    return _with_owner(_with_keywords(table.select(*OWNERS, keyword=cells).drop_nulls("keyword").unique()))


def _with_owner(negatives: pl.DataFrame) -> pl.DataFrame:
    ad = pl.when(~pl.col("_is_campaigns") | pl.col(CAMPAIGN).is_null()).then(AD)
    owner = pl.when(ad.is_not_null()).then(0).when(pl.col(CAMPAIGN).is_not_null()).then(1).otherwise(2)
    return negatives.select("keyword", KIND, owner=owner, id=pl.coalesce(ad, CAMPAIGN, ADVERTISER))


def _inheriting(table: pl.DataFrame, is_negative: pl.Expr) -> pl.DataFrame:
    names = [MARK + name for name in _INHERITED if MARK + name in table.columns]
    has_ad, is_campaigns = pl.col("ad").is_not_null(), pl.col("ad").is_null() & ~is_negative
    if (table["ad"].is_duplicated() & table["ad"].is_not_null()).any():
        # The owners too, or a row could miss its campaign's budget and negative keywords.
        table = table.with_columns(
            pl.col(name).fill_null(pl.when(has_ad).then(agreed(name).over("ad"))) for name in (*names, *OWNERS[1:])
        )
    if not table.select(is_campaigns.any()).item():
        return table
    of_campaign = partial(lambda name: pl.col(name).filter(is_campaigns).drop_nulls().first().over(CAMPAIGN))
    return table.with_columns(
        pl.col(name).fill_null(pl.when(pl.col(CAMPAIGN).is_not_null()).then(of_campaign(name))) for name in names
    )


def _exploded(table: pl.DataFrame, column: str) -> pl.DataFrame:
    has_several = table[column].str.contains(";", literal=True).any()
    return table.with_columns(pl.col(column).str.split(";")).explode(column) if has_several else table


def agreed(name: str) -> pl.Expr:
    """A group's value, if its rows do not disagree."""
    values = pl.col(name).drop_nulls()
    return pl.when(values.n_unique() == 1).then(values.first())
