"""From the raw batches of one input to checked, canonical columns."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
import polars as pl

from clickwise.errors import UserError
from clickwise.io import text
from clickwise.io.faults import HAS_UNDECODED, NOT_TEXT, UNDECODED, Column, Faults
from clickwise.io.inputs import Input
from clickwise.io.numbers import Numbers, without_thousands_marks
from clickwise.io.times import Times
from clickwise.io.vectors import read_vectors
from clickwise.kernels.threads import ahead, together
from clickwise.schema import roles
from clickwise.schema.config import LogConfig
from clickwise.schema.spellings import plain, unit_of
from clickwise.schema.values import unknown_values

_NUMBER_ROLES = (
    "click",
    "impressions",
    "weight",
    "randomized",
    "bid",
    "price",
    "click_price",
    "conversion",
    "conversion_value",
    roles.BASELINE,
)
_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "min": 60.0}
# Two machines log the page and the click, and their clocks differ.
CLOCK_SKEW = 60 * roles.SECOND
_NOT_A_LABEL = (
    "is not a label: write 0/1, -1/1, true/false or yes/no. "
    "A count of clicks needs an `impressions` column, named under [log.columns]."
)
_MIN_ROWS_WITH_TOTAL = 6  # Among fewer, a row may equal the sum of the others by chance.

Readers = Mapping[str, Callable[[Column], pl.Series]]


class Converter:
    """Converts the columns in `layout`, which maps canonical names to the input's own.

    `sizes` has the size of each vector field that is known so far, and gets the others. `readers` are for the
    columns that are neither roles nor features.
    """

    def __init__(
        self,
        source: Input,
        layout: dict[str, str],
        config: LogConfig,
        memory: int,
        sizes: dict[str, int],
        readers: Readers | None = None,
    ) -> None:
        self._sizes, self._readers = sizes, readers or {}
        self._source, self._layout, self._config, self._memory = source, layout, config, memory
        self._numbers = Numbers(config.decimal)
        self._times = {
            role: Times(config, partial(self._whole_column, layout[role]), stated=self._is_as_stated(role))
            for role in ("time", "click_time", "conversion_time")
            if role in layout and role not in config.listed
        }
        self._negative_labels: set[float] = set()
        self._totals = np.zeros(3)  # of rows, clicks and impressions

    def batches(
        self, set_aside: Callable[[pl.DataFrame], None] | None = None, rows: range | None = None
    ) -> Iterator[pl.DataFrame]:
        """Canonical frames in input order. A bad row is an error, unless there is a place to set it aside."""
        unused = self._source.names if set_aside and self._source.is_text else ()  # A bad row is written out whole.
        names = list(dict.fromkeys((*unused, *self._layout.values())))
        first_row, source = (rows.start + 1, self._source.part(rows)) if rows else (1, self._source)
        for raw in ahead(raw.rechunk() for raw in source.batches(names, self._memory)):
            if raw.is_empty():
                continue
            faults = Faults(self._source.name, raw, first_row)
            frame = self._convert(raw, faults)
            first_row += raw.height
            if faults.found and set_aside:
                set_aside(faults.table())
                frame = frame.filter(~faults.mask())
            elif faults.found:
                raise BadRowError(faults.first())
            yield frame

    def _convert(self, raw: pl.DataFrame, faults: Faults) -> pl.DataFrame:
        config = self._config
        given = {name: Column(raw[own], faults, unknown_values(config, name)) for name, own in self._layout.items()}
        for name in given if HAS_UNDECODED in raw.columns else ():
            if not name.startswith(roles.UNUSED_PREFIX):
                given[name].refuse(given[name].values.str.contains(UNDECODED, literal=True), NOT_TEXT)
        if "click" in given:
            given["click"].not_a_number = _NOT_A_LABEL
        for name in {"click", "impressions"} & given.keys() if "impressions" in given else ():
            given[name].values = without_thousands_marks(given[name].values)
        numeric = [
            name for name in given if name in config.numeric or (name in _NUMBER_ROLES and name not in config.listed)
        ]
        done = dict(zip(numeric, self._numbers.read(given[name] for name in numeric), strict=True))
        self._check_numbers(given, done)
        if "click" in done:
            for column in (given[name] for name in ("dwell", "click_time") if name in given):
                # On an unclicked row, nothing there is a fault.
                column.values = column.values.zip_with(done["click"] > 0, column.values.clear(raw.height))
        others = [name for name in given if name not in done]
        done |= zip(others, together([partial(self._read, name, given[name]) for name in others]), strict=True)
        if "time" in done and "click_time" in done:
            early_click = done["click_time"] < done["time"] - CLOCK_SKEW
            given["click_time"].reject(early_click, "is before the ad was shown. Check `time_zone` under [log].")
        if "time" in done and "conversion_time" in self._times:
            early_sale = done["conversion_time"] < done["time"] - roles.DAY  # A date alone is the day's start.
            given["conversion_time"].reject(
                early_sale & (done.get("conversion", done["time"]) > 0), "is before the ad was shown."
            )
        return pl.DataFrame({name: done[name] for name in given})

    def _read(self, name: str, column: Column) -> pl.Series:
        if name in self._readers:
            return self._readers[name](column)
        if name.startswith((roles.KEPT_PREFIX, roles.UNUSED_PREFIX)):
            return column.values
        if name in self._times:
            time = self._times[name].read(column)
            if name == "time":
                column.reject(time.is_null(), "is not a time, and every row needs one.")
            return time
        if name == "dwell":
            return self._dwell(column)
        if name == "position":
            return text.positions(column)
        if name in self._config.vectors:
            return read_vectors(column, self._sizes, name)
        if name in self._config.multi:
            return text.multi_texts(column, self._config)
        if name == "keyword" and column.values.dtype == pl.List(pl.String):
            column.values = column.values.list.join(roles.VALUE_SEPARATOR)
        return text.texts(column, ids=name not in roles.TEXT_ROLES)

    def _dwell(self, column: Column) -> pl.Series:
        [dwell] = self._numbers.read([column])
        column.reject(dwell < 0, "is a negative dwell. If it means unknown, list it in `unknown`.")
        unit = unit_of(column.values.name) or (self._config.dwell_unit if self._is_as_stated("dwell") else "s")
        return (dwell if column.values.dtype == pl.Duration else dwell * _SECONDS[unit]).cast(pl.Float32)

    def _check_numbers(self, given: dict[str, Column], done: dict[str, pl.Series]) -> None:
        if "weight" in done:
            given["weight"].reject(done["weight"] < 0, "is a negative weight.")
            if done["weight"].has_nulls() and not {"nan", "NaN"} & given["weight"].unknown:
                is_nan = given["weight"].values.cast(pl.String).str.strip_chars().str.to_lowercase() == "nan"
                given["weight"].reject(is_nan, "is no weight. Give a number, or leave it empty for 1.")
        if "bid" in done and "bid" not in self._config.numeric:
            given["bid"].reject(done["bid"] < 0, "is a negative bid. If it means unknown, list it in `unknown`.")
        if "impressions" in done:
            count = done["impressions"]
            given["impressions"].reject((count < 0) | (count != count.floor()), "is not a count.")
            if self._source.is_report and "click" in done:  # Platforms count a second click on one impression.
                done["impressions"] = count.zip_with(~(done["click"] > count).fill_null(False), done["click"])
        for name in {"conversion", "conversion_value"} & done.keys() - {*self._config.listed}:
            given[name].reject(done[name] < 0, "is negative. If it means none, list it in `unknown`.")
        if "randomized" in done:
            given["randomized"].reject(~done["randomized"].is_in([0.0, 1.0]), "is neither true nor false.")
            done["randomized"] = done["randomized"] == 1
        if roles.BASELINE in done:
            is_probability = done[roles.BASELINE].is_between(0, 1).fill_null(True)
            given[roles.BASELINE].reject(~is_probability, "is not a probability from 0 to 1.")
        for name in roles.DEFAULTS.keys() & done.keys():
            done[name] = done[name].fill_null(roles.DEFAULTS[name])
        if "click" in done:
            done["click"] = self._clicks(given["click"], done["click"], done.get("impressions"))
        for name in {"click", "impressions", "weight"} & done.keys():
            done[name] = done[name].cast(pl.Float32)

    def _clicks(self, column: Column, click: pl.Series, impressions: pl.Series | None) -> pl.Series:
        if impressions is not None:
            column.reject(((click < 0) | (click != click.floor())).fill_null(True), "is not a count of clicks.")
            column.reject(click > impressions, "is more clicks than the row has impressions.")
            self._reject_total(column, click, impressions)
            return click
        column.reject(((click != 0) & (click.abs() != 1)).fill_null(True), _NOT_A_LABEL)
        self._negative_labels.update(label for label in (0.0, -1.0) if (click == label).any())
        if len(self._negative_labels) > 1:
            odd = click == -1 if (click == -1).any() else click == 0
            column.refuse(odd, "is among both -1 and 0, so it is not clear which means no click. Use one of them.")
        return click.clip(0)

    def _reject_total(self, column: Column, click: pl.Series, impressions: pl.Series) -> None:
        """An exported report may end in a row of totals, which would count everything twice."""
        self._totals += np.array([len(click), click.sum(), impressions.sum()])
        rows, *sums = self._totals / (1, 2, 2)
        if rows >= _MIN_ROWS_WITH_TOTAL and click[-1] and sums == [click[-1], impressions[-1]]:
            is_last = pl.int_range(len(click), eager=True) == len(click) - 1
            column.reject(is_last, "is the sum of the rows above, as are its impressions. Remove the row of totals.")

    def _is_as_stated(self, role: str) -> bool:
        """False where the column that the settings name is absent, and their unit with it."""
        return plain(self._config.columns.get(role, self._layout[role])) == plain(self._layout[role])

    def _whole_column(self, name: str) -> Iterator[pl.Series]:
        return (raw[name] for raw in self._source.batches([name], self._memory))


class BadRowError(UserError):
    """A fault that leaving out the row would mend."""


def with_session_users(frame: pl.DataFrame) -> pl.DataFrame:
    """A row's session stands in for its missing user."""
    stand_in = roles.SESSION_MARK + pl.col("session")
    return frame.with_columns(user=pl.col("user").fill_null(stand_in) if "user" in frame.columns else stand_in)


def settle_outcomes(frame: pl.DataFrame) -> pl.DataFrame:
    """Hold `click_time` and `dwell` to the schema: null unless clicked, and no click before its page."""
    clicked = pl.col("click") > 0 if "click" in frame.columns else pl.lit(False)
    known = clicked & pl.col("click_time").is_not_null()
    settled = {
        "click_time": pl.when(known).then(pl.max_horizontal("click_time", "time")),
        "dwell": pl.when(clicked).then("dwell"),
    }
    columns = frame.select(**{name: value for name, value in settled.items() if name in frame.columns})
    return frame.with_columns(columns.get_columns())


def settle_sales(frame: pl.DataFrame, window: int) -> pl.DataFrame:
    """A click has one sale at most, within the window. Without `conversion`, a time or a value says that it has one."""
    have, count = frame.columns, pl.lit(None, pl.Float32)
    if "conversion" in have:
        count = pl.col("conversion")
    elif "conversion_time" in have:
        count = pl.col("conversion_time").is_not_null()
    elif "conversion_value" in have:
        count = pl.col("conversion_value") > 0
    settled = {"conversion": pl.min_horizontal(count.cast(pl.Float32).fill_null(0), "click")}
    if "time" not in have:
        return frame.with_columns(**settled).drop("conversion_time", strict=False)
    if "conversion_time" in have:
        clicked_at = pl.coalesce(name for name in ("click_time", "time") if name in have)
        settled["conversion"] *= (pl.col("conversion_time") - clicked_at <= window).fill_null(True)
        settled["conversion_time"] = (
            pl.when(pl.col("conversion_time") < clicked_at).then(clicked_at).otherwise("conversion_time")
        )
    details = pl.selectors.by_name(roles.CONVERSION_ROLES[1:], require_all=False)
    return frame.with_columns(**settled).with_columns(pl.when(pl.col("conversion") > 0).then(details))
