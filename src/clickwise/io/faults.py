"""What is wrong with the rows of one batch."""

from dataclasses import dataclass, field
from typing import Self

import polars as pl

from clickwise.errors import UserError
from clickwise.io.tables import as_json_can_hold
from clickwise.schema.values import quoted

# Columns that a text file's batch may have beside its own.
LINE = "\0line"
MALFORMED = "\0malformed"
RECORD = "\0record"
HAS_UNDECODED = "\0undecoded"
UNDECODED = "\uffff"  # In text, in place of bytes that the file's encoding does not have.
NOT_TEXT = (
    'is not UTF-8, or not in the stated encoding. Set `encoding` under [log], such as encoding = "cp1252" for a '
    "Western spreadsheet, or save the file as UTF-8."
)


def noting_undecoded(frame: pl.DataFrame, block: bytes) -> pl.DataFrame:
    is_clean = block.isascii() or UNDECODED.encode() not in block
    return frame if is_clean else frame.with_columns(pl.lit(True).alias(HAS_UNDECODED))


@dataclass
class Faults:
    """Collects the bad rows of `raw`, whose first row is row `first_row` (from 1) of the input `name`."""

    name: str
    raw: pl.DataFrame
    first_row: int
    found: list[tuple[pl.Series, str | None, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if MALFORMED in self.raw.columns:
            self.add(self.raw[MALFORMED].is_not_null(), None, "")

    def add(self, bad: pl.Series, column: str | None, problem: str) -> None:
        if bad.any():
            self.found.append((bad.arg_true(), column, problem))

    def refuse(self, bad: pl.Series, column: str, problem: str) -> None:
        """Stop at a fault of the whole column, which leaving out rows would not mend."""
        if bad.any():
            raise UserError(self._message(bad.arg_true()[0], column, problem))

    def first(self) -> str:
        rows, column, problem = min(self._in_order(), key=lambda fault: fault[0][0])
        return self._message(rows[0], column, problem)

    def mask(self) -> pl.Series:
        return pl.repeat(False, self.raw.height, eager=True).scatter(pl.concat(r for r, _, _ in self.found), True)

    def table(self) -> pl.DataFrame:
        """One row for each bad row: where it is, its first problem, and what it held."""
        own = [name for name in self.raw.columns if not name.startswith("\0")]
        records = as_json_can_hold(self.raw.lazy().select(pl.selectors.by_name(own))).collect()
        parts = [
            self.raw[rows].select(
                file=pl.lit(self.name),
                row=rows.cast(pl.Int64) + self.first_row,
                column=pl.lit(column, pl.String),
                problem=pl.lit(f"The value {problem}") if column else "The row " + pl.col(MALFORMED),
                record=records[rows].to_struct().struct.json_encode() if column else pl.col(RECORD),
            )
            for rows, column, problem in self._in_order()
        ]
        return pl.concat(parts).unique("row", keep="first").sort("row")

    def _in_order(self) -> list[tuple[pl.Series, str | None, str]]:
        """By column, for columns are checked at the same time."""
        return sorted(self.found, key=lambda fault: -1 if fault[1] is None else self.raw.get_column_index(fault[1]))

    def _message(self, index: int, column: str | None, problem: str) -> str:
        place = f"{self.name}, row {self.first_row + index}"
        if LINE in self.raw.columns:
            place += f" (line {self.raw[LINE][index]})"
        if column is None:
            return f"{place} {self.raw[MALFORMED][index]}"
        value = self.raw[column].slice(index, 1)
        if value.dtype.is_temporal():
            value = as_json_can_hold(value.to_frame().lazy()).collect().to_series().dt.to_string()
        return f"{place}, column '{column}': {quoted(value.to_list()[0])} {problem}"


@dataclass
class Column:
    """One column of a batch, on its way to canonical form."""

    values: pl.Series
    faults: Faults
    unknown: frozenset[str] = frozenset()
    not_a_number: str = "is not a number. If it means unknown, list it in `unknown`."

    @classmethod
    def alone(cls, values: pl.Series) -> Self:
        return cls(values, Faults("", values.to_frame(), 1))

    def without_unknown(self, text: pl.Series) -> pl.Series:
        return null_where(text, text.is_in(list(self.unknown))) if self.unknown else text

    def reject(self, bad: pl.Series, problem: str) -> None:
        self.faults.add(bad, self.values.name, problem)

    def refuse(self, bad: pl.Series, problem: str) -> None:
        self.faults.refuse(bad, self.values.name, problem)


def null_where(values: pl.Series, condition: pl.Series) -> pl.Series:
    return values.set(condition.fill_null(False), None)
