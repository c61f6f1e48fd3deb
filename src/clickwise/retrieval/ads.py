"""Reading and checking a file of ads, keywords and bids."""

from typing import Any

import polars as pl

from clickwise.errors import UserError
from clickwise.io.reader import read_table
from clickwise.retrieval.index import BROAD, EXACT, MATCH_TYPES, PHRASE
from clickwise.schema.config import LogConfig
from clickwise.schema.roles import CONTEXT_ROLES, VALUE_SEPARATOR
from clickwise.schema.spellings import plain
from clickwise.schema.values import quoted

KIND = "_kind"
AD_ROLES = ("ad", "campaign", "advertiser", "topic", "keyword", "title", "body", "domain", "bid")
# In a catalogue, `country` is whom an ad is meant for, which says nothing of who is searching.
REQUEST_ROLES = ("user", "query", "placement", *CONTEXT_ROLES)
MATCH_COLUMNS = ("match", "matchtype", "keywordmatchtype", "criteriontype")
KEYWORD_SEPARATORS = f"[;|\n{VALUE_SEPARATOR}]"
_JSON_TEXT = r'"([^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
JSON_LIST = rf"^\[{_JSON_TEXT}(, ?{_JSON_TEXT})*\]$"
LONGEST_KEYWORD = 200


def read_ads(source: Any, config: LogConfig, name: str) -> pl.DataFrame:
    """One row for each keyword of each ad, with canonical fields, and the match type as KIND."""
    table = read_table(source, config, need=["ad"], wanted=lambda column: plain(column) in MATCH_COLUMNS)
    if table["ad"].has_nulls():
        raise UserError(f"{name}: row {table['ad'].is_null().arg_true()[0] + 1} has no ad id.")
    wanted = dict.fromkeys((*AD_ROLES, *config.listed))
    fields = [field for field in wanted if field in table.columns and field not in REQUEST_ROLES]
    if "keyword" not in fields:
        return table.select(fields)
    match = next((pl.col(column) for column in table.columns if plain(column) in MATCH_COLUMNS), pl.lit(None))
    ads = table.select(*fields, match.cast(pl.String).alias(KIND))

    def refuse(is_bad: pl.Expr, column: str, problem: str) -> None:
        for ad, value in ads.lazy().filter(is_bad).select("ad", column).head(1).collect().iter_rows():
            raise UserError(f"{name}: ad {quoted(ad)} has {problem.format(quoted(value))}")

    keyword = pl.col("keyword")
    if ads["keyword"].str.contains(JSON_LIST).any():
        listed = pl.when(keyword.str.contains(JSON_LIST)).then(keyword).str.json_decode(pl.List(pl.String))
        ads = ads.with_columns(listed.list.join(";").fill_null(keyword))
    if ads["keyword"].str.contains(KEYWORD_SEPARATORS).any():
        each = keyword.str.replace_all(KEYWORD_SEPARATORS, ";").str.strip_chars("; \r").str.split(";")
        ads = ads.with_columns(each).explode("keyword").with_columns(keyword.str.strip_chars())
    refuse(
        keyword.str.len_chars() > LONGEST_KEYWORD, "keyword", f"a keyword of over {LONGEST_KEYWORD} characters: {{}}."
    )
    if "bid" in fields:
        refuse(keyword.is_not_null() & pl.col("bid").is_null(), "keyword", "no bid for the keyword {}.")
    refuse(keyword.str.contains(r'^-[\p{L}\["]'), "keyword", "the negative keyword {}, which Clickwise cannot apply.")

    spelt = ads[KIND].drop_nulls().unique().to_list()
    kinds = {
        text: MATCH_TYPES.index(kind) for text in spelt if (kind := plain(text).removesuffix("match")) in MATCH_TYPES
    }
    is_unknown = pl.col(KIND).is_not_null() & ~pl.col(KIND).is_in(list(kinds))
    refuse(is_unknown, KIND, "the match type {}. Write exact, phrase or broad.")
    is_bracketed, is_quoted = keyword.str.contains(r"^\[.*\]$"), keyword.str.contains(r'^["“].*["”]$')
    marked = pl.when(is_bracketed).then(EXACT).when(is_quoted).then(PHRASE).otherwise(BROAD)
    stated = pl.col(KIND).replace_strict(kinds, default=None, return_dtype=pl.Int8)
    return ads.with_columns(
        stated.fill_null(marked).cast(pl.Int8),
        pl.when(is_bracketed | is_quoted).then(keyword.str.slice(1).str.head(-1)).otherwise(keyword).alias("keyword"),
    )


def shared_fields(ads: pl.DataFrame) -> pl.DataFrame:
    """For each ad that has several rows, the fields on which they do not disagree."""
    fields = [pl.col(name).drop_nulls() for name in ads.columns if name not in ("ad", KIND)]
    agreed = (pl.when(field.n_unique() == 1).then(field.first()) for field in fields)
    return ads.filter(pl.col("ad").is_duplicated()).group_by("ad").agg(agreed)
