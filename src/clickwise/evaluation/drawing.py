"""Lays a chart out as shapes, which the template writes as SVG.

Across, every place is a percentage, and names are left to HTML. So a chart fits any width, and its text never shrinks.
"""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median

from clickwise.evaluation.resampling import Estimate
from clickwise.evaluation.sections import Cell, Chart

LINE_HEIGHT, PITCH, TEXT_HEIGHT = 230, 13, 15
# What fits under a chart on a phone.
MOST_LABELS, MOST_LETTERS = 8, 30
COLOURS = ["#3476d8", "#e0791b", "#1d9272", "#a45fc8", "#d04a62", "#7b8492", "#9a8a18", "#1a9cc0"]


@dataclass
class Panel:
    """One SVG element."""

    height: float
    label: str = ""
    shapes: list[tuple[str, dict[str, str], str]] = field(default_factory=list)  # tag, attributes, text

    def add(self, tag: str, text: str = "", **attributes: float | str) -> None:
        written = {
            name.strip("_").replace("_", "-"): value if isinstance(value, str) else f"{value:.1f}"
            for name, value in attributes.items()
        }
        self.shapes.append((tag, written, text))

    def line(self, x1: float, y1: float, x2: float, y2: float, **style: str) -> None:
        self.add("line", "", x1=_share(x1), y1=y1, x2=_share(x2), y2=y2, **style)


@dataclass(frozen=True)
class Drawing:
    legend: list[tuple[str, str]]
    panels: list[Panel]
    crosses: list[str]  # What a cross in the place of a point stands for.


class Axis:
    """Maps values to places, over round ticks that enclose them. Values beyond them go to the edge."""

    def __init__(self, values: list[float], start: float, end: float, percent: bool = False) -> None:
        low, high = min(values), max(values)
        if high - low < 1e-9 * max(abs(high), 1):
            low, high = low - (abs(low) or 1) / 10, high + (abs(high) or 1) / 10
        power = 10.0 ** math.floor(math.log10((high - low) / 5))
        step = next(size * power for size in (1, 2, 5, 10) if size * power >= (high - low) / 5.001)
        self.ticks = [n * step for n in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]
        self.labels = [f"{100 * tick:g}%" if percent else f"{tick:,.10g}" for tick in self.ticks]
        self.start, self.end = start, end

    def __call__(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return self.start + (self.end - self.start) * min(max(share, 0), 1)


def draw(chart: Chart) -> Drawing | None:
    """None if the chart has no point to show."""
    cells = [y for series in chart.series for y in series.y]
    if not (points := [point for point in map(_point, cells) if point]):
        return None
    values = [value for value, _ in points] + [0] * (chart.kind == "bar")
    values += [] if chart.reference is None else [chart.reference]
    if intervals := [bounds for _, bounds in points if bounds]:  # One vast interval must not squeeze all the rest.
        reach = 3 * median(high - low for low, high in intervals)
        values += [
            min(max(bound, min(values) - reach), max(values) + reach) for bounds in intervals for bound in bounds
        ]
    legend = [(series.name, COLOURS[n % len(COLOURS)]) for n, series in enumerate(chart.series)]
    panels = (_lines if chart.kind == "line" else _rows)(chart, values, [colour for _, colour in legend])
    return Drawing(legend, panels, sorted({cell for cell in cells if isinstance(cell, str)}))


def _point(cell: Cell) -> tuple[float, list[float]] | None:
    point = cell if isinstance(cell, Estimate) else Estimate(None if isinstance(cell, str) else cell)
    if point.value is None or not math.isfinite(point.value):
        return None
    return point.value, [] if point.low is None or point.high is None else [point.low, point.high]


def _share(percent: float) -> str:
    return f"{percent:.2f}%"


def _names(chart: Chart) -> list[float | str]:
    return list(dict.fromkeys(x for series in chart.series for x in series.x))


def _scale(places: list[float], labels: list[str]) -> Panel:
    """Labels that would collide go on two lines."""
    lines = 1 + (len(labels) * max(map(len, labels)) > MOST_LETTERS)
    panel = Panel(lines * TEXT_HEIGHT + 5)
    for n, (x, label) in enumerate(zip(places, labels, strict=True)):
        panel.add("text", label, x=_share(x), y=TEXT_HEIGHT * (1 + n % lines))
    return panel


def _lines(chart: Chart, values: list[float], colours: list[str]) -> list[Panel]:
    panel, names = Panel(LINE_HEIGHT), _names(chart)
    numbers = [x for x in names if not isinstance(x, str)]
    if chart.diagonal:
        values = numbers = values + numbers
    y_of = Axis(values, LINE_HEIGHT, 8, chart.percent)
    if any(isinstance(x, str) for x in names):
        x_at = {name: 100 * (n + 0.5) / len(names) for n, name in enumerate(names)}
        labelled = names[:: math.ceil(len(names) / MOST_LABELS)]
        scale = _scale([x_at[name] for name in labelled], list(map(str, labelled)))
    else:
        x_of = Axis(numbers, 0, 100, chart.percent and chart.diagonal)
        x_at, scale = {x: x_of(x) for x in numbers}, _scale(list(map(x_of, x_of.ticks)), x_of.labels)
    for tick, label in zip(y_of.ticks, y_of.labels, strict=True):
        panel.line(0, y_of(tick), 100, y_of(tick), class_="grid")
        panel.add("text", label, x=-8, y=y_of(tick) + 4, text_anchor="end")
    if chart.diagonal:
        panel.line(0, y_of.start, 100, y_of.end, class_="reference")
    if chart.reference is not None:
        panel.line(0, y_of(chart.reference), 100, y_of(chart.reference), class_="reference")
    for series, colour in reversed(list(zip(chart.series, colours, strict=True))):
        points = [(x_at[x], _point(y)) for x, y in zip(series.x, series.y, strict=True)]
        for (x1, first), (x2, second) in pairwise(points):
            if first and second:
                panel.line(x1, y_of(first[0]), x2, y_of(second[0]), stroke=colour, class_="path")
        for (x, point), cell in zip(points, series.y, strict=True):
            if point and point[1]:
                panel.line(x, y_of(point[1][0]), x, y_of(point[1][1]), stroke=colour, class_="interval")
            if point:
                panel.add("circle", cx=_share(x), cy=y_of(point[0]), r=3, fill=colour)
            elif isinstance(cell, str):
                panel.add("text", "✕", x=_share(x), y=y_of.end + 5, class_="cross")
    return [panel, scale]


def _rows(chart: Chart, values: list[float], colours: list[str]) -> list[Panel]:
    x_of, height = Axis(values, 0, 100, chart.percent), PITCH * len(chart.series) + 10
    panels = {name: Panel(height, str(name)) for name in _names(chart)}
    for panel in panels.values():
        for tick in x_of.ticks:
            panel.line(x_of(tick), 0, x_of(tick), height, class_="grid")
        if chart.reference is not None:
            panel.line(x_of(chart.reference), 0, x_of(chart.reference), height, class_="reference")
    for n, (series, colour) in enumerate(zip(chart.series, colours, strict=True)):
        for name, cell in zip(series.x, series.y, strict=True):
            panel, y = panels[name], 11.5 + PITCH * n
            if isinstance(cell, str):
                panel.add("text", "✕", x="100%", y=y + 5, class_="cross")
            if not (point := _point(cell)):
                continue
            x, zero, bounds = x_of(point[0]), x_of(0), point[1]
            if chart.kind == "bar":
                panel.add("rect", x=_share(min(x, zero)), y=y - 6, width=_share(abs(x - zero)), height=12, fill=colour)
            else:
                panel.add("circle", cx=_share(x), cy=y, r=4, fill=colour)
            if bounds:
                stroke = "currentColor" if chart.kind == "bar" else colour
                panel.line(x_of(bounds[0]), y, x_of(bounds[1]), y, stroke=stroke, class_="interval")
    return [*panels.values(), _scale(list(map(x_of, x_of.ticks)), x_of.labels)]
