"""What a report is made of. Anything that can be said with these needs no template work."""

import math
from collections.abc import Sequence
from typing import Literal

import msgspec

from clickwise.evaluation.resampling import Estimate

Cell = str | float | Estimate | None
UNDEFINED = "n/a"
MOST_COLUMNS = 7  # Of figures, which is what fits on A4.


class Table(msgspec.Struct, frozen=True):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    formats: Sequence[str] = ()  # a format spec per column; without one, floats get 4 decimals

    def texts(self) -> list[list[str]]:
        formats = self.formats or [""] * len(self.columns)
        return [[show(cell, spec) for cell, spec in zip(row, formats, strict=True)] for row in self.rows]

    @property
    def is_prose(self) -> bool:
        return all(isinstance(cell, str) for row in self.rows for cell in row)

    def parts(self) -> list[Table]:
        """Narrower tables, which all have the first column."""

        def cut[T](cells: Sequence[T], start: int) -> list[T]:
            return [*cells[:1], *cells[start : start + MOST_COLUMNS]]

        return [
            Table(self.title, cut(self.columns, at), [cut(row, at) for row in self.rows], cut(self.formats, at))
            for at in range(1, len(self.columns), MOST_COLUMNS)
        ]

    def plain(self) -> str:
        """Aligned text for a terminal."""
        lines = [list(self.columns), *self.texts()]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in lines)


class Series(msgspec.Struct, frozen=True):
    """`x` holds numbers or names. A `y` that is an Estimate gets its interval drawn, and None leaves a gap.

    A `y` in words is drawn as a cross, which the legend explains with them.
    """

    name: str
    x: Sequence[float | str]
    y: Sequence[Cell]


class Chart(msgspec.Struct, frozen=True):
    """Bars start at zero and dots do not; both lie sideways, one row for each `x`."""

    kind: Literal["line", "bar", "dot"]
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    reference: float | None = None  # a dashed line at this y
    diagonal: bool = False  # a dashed line at y = x
    percent: bool = False  # y is a share


class Section(msgspec.Struct, frozen=True):
    title: str
    text: str = ""
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
    findings: Sequence[str] = ()  # its own conclusions, which come first
    claim: str = ""  # what a paper found, which the findings answer


def show(cell: Cell, spec: str = "") -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, Estimate):
        bounds = "" if cell.low is None else f" ({show(cell.low, spec)} to {show(cell.high, spec)})"
        return show(cell.value, spec) + bounds
    if cell is None or not math.isfinite(cell):
        return UNDEFINED
    return format(cell, spec or ("," if isinstance(cell, int) else ".4f"))


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
