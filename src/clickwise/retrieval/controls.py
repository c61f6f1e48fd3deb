"""The columns of a catalogue that say where an ad may run and what it may spend: their names, and their values."""

import re
from collections.abc import Callable
from functools import partial

import polars as pl
from msgspec.structs import replace

from clickwise.io import text
from clickwise.io.faults import Column, null_where
from clickwise.io.numbers import MISSING, Numbers
from clickwise.io.times import Times
from clickwise.retrieval.index import MATCH_TYPES
from clickwise.retrieval.languages import NOT_A_LANGUAGE, language_code
from clickwise.schema.config import LogConfig
from clickwise.schema.money import MAX_MONEY
from clickwise.schema.roles import CONTEXT_ROLES, VALUE_SEPARATOR
from clickwise.schema.spellings import plain

TARGETED = (*CONTEXT_ROLES, "placement")
MONEY = ("daily_budget", "reserve", "target_cpa", "target_roas")
# What a status or a negative keyword holds for.
ROW, AD, CAMPAIGN, ADVERTISER = SCOPES = ("row", "ad", "campaign", "advertiser")
_NAMES = {
    "match": "match matchtype keywordmatchtype criteriontype",
    "is_negative": "negative isnegative",
    "row_type": "rowtype recordtype entity",
    "negative_keywords": "negativekeywords negativekeyword negatives",
    "start": "start startdate starttime startsat campaignstartdate",
    "end": "end enddate endtime endsat campaignenddate",
    "language": "language languages lang",
    "daily_budget": "dailybudget budget campaigndailybudget",
    "reserve": "reserve reserveprice",
    "target_cpa": "targetcpa",
    "target_roas": "targetroas",
}
_CONTROLS = {name: control for control, names in _NAMES.items() for name in names.split()}
_STATUS = re.compile(
    r"(ad|campaign|adgroup|keyword|criterion|account|advertiser|approval|serving|primary|delivery|)"
    r"(status|state)(?:informationalonly)?|(?:is)?(enabled|active|paused)"
)
_STATUS_SCOPES = {"ad": AD, "campaign": CAMPAIGN, "account": ADVERTISER, "advertiser": ADVERTISER}
_YES, _NO = ("true", "yes", "y", "1", "10"), ("false", "no", "n", "0", "00")
_RUNS = re.compile(r"enabled?$|active$|on$|live$|running$|serving$|delivering$|eligible|approved|limited|learning")
_STOPPED = re.compile(
    r"off$|.*(paused|removed|deleted|archived|ended|disabled)|inactive|stopped|draft|pending|disapproved|rejected"
    r"|suspended|expired|noteligible|underreview|lowsearchvolume"
)
_LISTED = f"[,;|\n{VALUE_SEPARATOR}]"
_JSON_TEXT = r'"([^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
_JSON_LIST = rf"^\[({_JSON_TEXT}(, ?{_JSON_TEXT})*)?\]$"
Reader = Callable[[Column], pl.Series]


def control_of(name: str, values: Callable[[], pl.Series]) -> str | None:
    """What a column of this name controls. A status is named `status:SCOPE:its name`."""
    if not (found := _STATUS.fullmatch(plain(name))):
        return _CONTROLS.get(plain(name))
    if plain(name) == "state" and not any(_runs(str(value)) is not None for value in values().drop_nulls().unique()):
        return None  # Such as Texas.
    return f"status:{_STATUS_SCOPES.get(found[1], ROW)}:{plain(name)}"


def reader_of(control: str, config: LogConfig) -> Reader:
    if control.startswith("status:"):
        problem = "is not a status. Write enabled, paused or removed."
        return partial(_by_value, partial(_runs, inverted=control.endswith("paused")), pl.Boolean, problem)
    if control in MONEY:
        return partial(_money, Numbers(config.decimal), control)
    if control in ("start", "end"):
        return partial(
            _moment,
            replace(config, time_format=config.time_format if "%" in str(config.time_format) else None),
            control,
        )
    readers: dict[str, Reader] = {
        "match": partial(_by_value, _match, pl.String, "is not a match type. Write exact, phrase or broad."),
        "is_negative": partial(_by_value, _is_true, pl.Boolean, "is neither true nor false."),
        "row_type": partial(_by_value, plain, pl.String, ""),
        "negative_keywords": lambda column: keyword_lists(_joined(column), _LISTED),
        "language": partial(_by_value, _languages, pl.String, NOT_A_LANGUAGE),
    }
    return readers.get(control, _joined)


def keyword_lists(cells: pl.Series, separators: str) -> pl.Series:
    """The keywords of each cell, between semicolons."""
    if (is_json := cells.str.contains(_JSON_LIST)).any():
        cells = null_where(cells, ~is_json).str.json_decode(pl.List(pl.String)).list.join(";").fill_null(cells)
    cells = cells.str.replace(r"^\['(.*)'\]$", "${1}").str.replace_all("', '", ";", literal=True)
    return cells.str.replace_all(rf"\s*(?:{separators}\s*)+", ";").str.strip_chars(";").replace("", None)


def _joined(column: Column) -> pl.Series:
    if isinstance(column.values.dtype, pl.List):
        column.values = column.values.cast(pl.List(pl.String)).list.join(";")
    cells = text.texts(Column(column.values, column.faults), ids=False)
    return null_where(cells, cells.is_in(["--", "\\N", "NULL"]))


def _by_value(meaning: Callable[[str], object], kind: type[pl.DataType], problem: str, column: Column) -> pl.Series:
    cells = _joined(column)
    meanings = {value: meaning(value) for value in cells.drop_nulls().unique()}
    result = (
        cells.replace_strict(meanings, default=None, return_dtype=kind) if meanings else cells.cast(pl.Null).cast(kind)
    )
    column.reject(cells.is_not_null() & result.is_null(), problem)
    return result


def _is_true(value: str) -> bool | None:
    return True if plain(value) in (*_YES, "negative") else False if plain(value) in (*_NO, "positive") else None


def _runs(value: str, inverted: bool = False) -> bool | None:
    if (truth := _is_true(value)) is not None:
        return truth != inverted
    return False if _STOPPED.match(plain(value)) else True if _RUNS.match(plain(value)) else None


def _match(value: str) -> str | None:
    """Such as `campaignnegativephrase`."""
    name = plain(value).replace("match", "")
    return name if re.fullmatch(rf"(campaign)?(negative)?({'|'.join(MATCH_TYPES)})?(negative)?", name) else None


def _languages(value: str) -> str | None:
    if plain(value) in ("all", "alllanguages", "any"):
        return ""
    codes = [language_code(name) for name in re.split(_LISTED, value.strip("[]").replace('"', "")) if name.strip()]
    return ";".join(filter(None, codes)) if all(codes) else None


def _money(numbers: Numbers, control: str, column: Column) -> pl.Series:
    column.not_a_number = "is not an amount of money."
    [amounts] = numbers.read([column])
    column.reject((amounts < 0) | (amounts > MAX_MONEY), f"is not an amount from 0 to {MAX_MONEY:,.0f}.")
    if control.startswith("target"):
        column.reject(amounts == 0, "is no target. Leave it empty for none.")
    return amounts


def _moment(config: LogConfig, control: str, column: Column) -> pl.Series:
    """An end that is a date holds through that day."""
    written = column.values.cast(pl.String).str.strip_chars().str.to_lowercase()
    column.values = null_where(
        column.values, written.is_in([*MISSING, "no end date", "ongoing"]) | written.str.contains("^9999-")
    )
    times = Times(config, lambda: [column.values], stated=False).read(column)
    if control == "start":
        return times
    local = times.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(config.time_zone)
    is_date = (local == local.dt.truncate("1d")) & ~(
        written.str.contains(r":|^\d{10}") & (column.values.dtype != pl.Datetime)
    )
    return local.dt.offset_by("1d").dt.epoch("us").zip_with(is_date.fill_null(False), times)
