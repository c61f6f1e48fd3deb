"""Checking against its values a role that a column has by its name alone."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress

import polars as pl

from clickwise.errors import UserError
from clickwise.io.columns import find_layout
from clickwise.io.faults import Column
from clickwise.io.inputs import Input
from clickwise.io.numbers import Numbers
from clickwise.io.text import positions
from clickwise.schema.config import LogConfig
from clickwise.schema.roles import SIDEBAR
from clickwise.schema.spellings import DATE_NAMES, plain, words_of

# Names that often mean something else, with what they may mean.
_UNSURE = {
    "tag": "any label",
    "customerid": "the advertiser's account",
    "rank": "a rank in sales or search results",
    "price": "the product's price",
    "weight": "the product's weight",
    "label": "another outcome",
}
POSITION_WORDS = re.compile(r"\b(position|pos|slot)\b")
_DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\p{L}{3}.* \d{4}|^20\d{6}$"
_EVENT_COLUMNS = ("type", "event", "eventtype", "eventname", "action", "kind")
_MIN_REPEATS, _MAX_POSITIONS = 20, 1000


class Sample:
    """The first rows of an input, by role."""

    def __init__(self, found: Input, layout: Mapping[str, str], config: LogConfig) -> None:
        self.found, self.layout, self._decimal = found, layout, config.decimal
        self._columns: dict[str, pl.Series] = {}

    def __getitem__(self, role: str) -> pl.Series:
        if not self._columns:
            wanted = {"time", "price", "bid", "weight", "position", "topic", "user", "ad", "campaign", "query", "page"}
            names = {role: name for role, name in self.layout.items() if role in wanted}
            rows = self.found.head(list(set(names.values())))
            self._columns = {role: rows[name] for role, name in names.items()}
        return self._columns[role]

    def numbers(self, role: str) -> pl.Series:
        with suppress(UserError):
            return Numbers(self._decimal).read([Column.alone(self[role])])[0]
        return pl.Series([None] * len(self[role]), dtype=pl.Float64)

    def follows(self, values: pl.Series, owner: str) -> float | None:
        """Of the rows that repeat an owner, the share that repeat its value too, beyond chance. None if too few do."""
        if owner not in self.layout or self[owner].dtype.is_nested() or values.dtype.is_nested():
            return None
        rows = pl.DataFrame({"owner": self[owner], "value": values}).drop_nulls()
        same = rows.select((pl.col("value") == pl.col("value").shift()).over("owner")).to_series().drop_nulls()
        if len(same) < _MIN_REPEATS or rows["value"].n_unique() < 2:
            return None
        chance = float((rows["value"].unique_counts() / len(rows)).pow(2).sum())
        return (int(same.sum()) / len(same) - chance) / (1 - chance)


def _not_a_date(sample: Sample) -> str | None:
    values = sample["time"].drop_nulls()
    if values.dtype in (pl.Date, pl.Datetime):
        return None
    is_date = not values.dtype.is_nested() and 2 * values.cast(pl.String).str.contains(_DATE).sum() >= len(values)
    return None if is_date else "it holds no dates"


def _not_a_cost(sample: Sample) -> str | None:
    price = sample.numbers("price")
    if "bid" in sample.layout and len(over := (price > 1.01 * sample.numbers("bid")).drop_nulls()):
        return "it is over the bid" if 4 * over.sum() > len(over) else None
    # Within a few per cent, as prices change.
    return _of_the_ad(sample, (price.log1p() * 4).round())


def _of_the_ad(sample: Sample, values: pl.Series) -> str | None:
    return "each ad has its own" if (sample.follows(values, "ad") or 0) > 0.6 else None


def _not_a_user(sample: Sample) -> str | None:
    users = sample["user"]
    is_account = any((sample.follows(users, owner) or 0) > 0.95 for owner in ("ad", "campaign"))
    is_account |= sample.found.is_report or (len(users) >= _MIN_REPEATS and users.n_unique() == 1)
    return "it is the advertiser's account" if is_account else None


def _not_a_topic(sample: Sample) -> str | None:
    share = sample.follows(sample["topic"], "query")
    share = sample.follows(sample["topic"], "page") if share is None else share
    return "it does not follow the query" if share is not None and share < 0.5 else None


def _not_a_position(sample: Sample) -> str | None:
    return "it is too large" if (sample.numbers("position") > _MAX_POSITIONS).any() else None


_CHECKS: dict[tuple[str, str], Callable[[Sample], str | None]] = {
    **{("time", name): _not_a_date for name in DATE_NAMES},
    ("price", "price"): _not_a_cost,
    ("weight", "weight"): lambda sample: _of_the_ad(sample, sample.numbers("weight")),
    ("user", "customerid"): _not_a_user,
    ("topic", "tag"): _not_a_topic,
    ("position", "rank"): _not_a_position,
}
# No score rests on these, so each file may be judged alone. Only `init` judges the others, and writes its verdict down.
JUDGED_IN_EVERY_FILE = ("time", "price", "weight")


def wrong_guesses(found: Input, layout: Mapping[str, str], config: LogConfig, roles: tuple[str, ...]) -> dict[str, str]:
    """Those of `roles` that the user has not stated, and that their column's values speak against, with why."""
    sample, guessed = Sample(found, layout, config), set(roles) - {*config.columns, *config.listed}
    checks = {role: _CHECKS.get((role, plain(name))) for role, name in layout.items() if role in guessed}
    return {role: why for role, check in checks.items() if check and (why := check(sample))}


def _holds_positions(column: Column) -> bool:
    with suppress(UserError):
        codes = positions(column) % SIDEBAR
        return not column.faults.found and codes.n_unique() > 1 and not (codes > _MAX_POSITIONS).any()
    return False


def checked_roles(found: Input, config: LogConfig) -> tuple[dict[str, str], dict[str, str]]:
    """What `init` adds to the stated columns, and what it is unsure of, both by role."""
    layout = find_layout(found.names, config, found.name)
    wrong = wrong_guesses(found, layout, config, tuple(layout))
    columns = dict.fromkeys(wrong.keys() - {"time"}, "")
    doubts = {role: f"'{layout[role]}' is not taken for `{role}`, as {wrong[role]}." for role in sorted(columns)}
    if "user" in columns:
        columns |= {} if "advertiser" in (*layout, *config.columns) else {"advertiser": layout["user"]}
        columns |= {"session": layout["session"]} if "session" in layout else {}
    for role, name in layout.items():
        if role not in (*wrong, *config.columns, *config.listed) and plain(name) in _UNSURE:
            doubts[role] = f"'{name}' is taken for `{role}` by its name, but may be {_UNSURE[plain(name)]}."
    free = (name for name in found.names if name not in layout.values() and POSITION_WORDS.search(words_of(name)))
    for name in free if "position" not in config.columns and ("position" in wrong or "position" not in layout) else ():
        if _holds_positions(Column.alone(found.head([name])[name])):
            columns["position"], doubts["position"] = name, f"'{name}' is taken for `position` by its name and values."
            break
    return columns, doubts


def event_stream_advice(found: Input) -> str | None:
    """What to do, if an input without a label has a row for each impression and another for each click."""
    for name in (name for name in found.names if plain(name) in _EVENT_COLUMNS):
        values = found.head([name])[name]
        kinds = " ".join(map(str, values.unique().head(50))).lower()
        if re.search("click", kinds) and re.search("impr|view|page|show|serve", kinds):
            return (
                f"{found.name} is a stream of separate impression and click events, told apart by '{name}'. Split it: "
                "give the impressions as the log, one row for each ad shown, and the clicks under [log.clicks]."
            )
    return None
