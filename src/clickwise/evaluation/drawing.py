"""Lays a chart out as shapes, which the template writes as SVG."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from clickwise.evaluation.resampling import Estimate
from clickwise.evaluation.sections import Chart, Series, show

WIDTH, LINE_HEIGHT, MARGIN, FOOT = 500, 290, 22, 44
LETTER_WIDTH, LONGEST_LABEL = 6.6, 32
COLOURS = ["#1f62c4", "#e0791b", "#1d9272", "#9a4fc0", "#c43d55", "#6b7482", "#8a7b12", "#1a9cc0"]


@dataclass
class Drawing:
    height: float
    legend: list[tuple[str, str]]
    shapes: list[tuple[str, dict[str, str], str]] = field(default_factory=list)  # tag, attributes, text

    def add(self, tag: str, text: str = "", **attributes: float | str) -> None:
        written = {name.strip("_").replace("_", "-"): show(value, ".1f") for name, value in attributes.items()}
        self.shapes.append((tag, written, text))

    def line(self, x1: float, y1: float, x2: float, y2: float, **style: str) -> None:
        self.add("line", "", x1=x1, y1=y1, x2=x2, y2=y2, **style)


class Axis:
    """Maps values to pixels, over round ticks that enclose them."""

    def __init__(self, values: list[float], start: float, end: float, percent: bool = False) -> None:
        low, high = min(values), max(values)
        if high - low < 1e-9 * max(abs(high), 1):
            low, high = low - (abs(low) or 1) / 10, high + (abs(high) or 1) / 10
        power = 10.0 ** math.floor(math.log10((high - low) / 6))
        step = next(size * power for size in (1, 2, 5, 10) if size * power >= (high - low) / 6.001)
        self.ticks = [n * step for n in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]
        self.labels = [f"{100 * tick:g}%" if percent else f"{tick:,.10g}" for tick in self.ticks]
        self.start, self.end = start, end

    def __call__(self, value: float) -> float:
        return self.start + (self.end - self.start) * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


def draw(chart: Chart) -> Drawing | None:
    """None if the chart has no point to show."""
    values = [v for series in chart.series for _, y, bounds in _points(series) for v in (y, *bounds)]
    if not values:
        return None
    values += [0] * (chart.kind == "bar") + ([] if chart.reference is None else [chart.reference])
    legend = [(series.name, COLOURS[n % len(COLOURS)]) for n, series in enumerate(chart.series)]
    return (_lines if chart.kind == "line" else _rows)(chart, values, legend)


def _points(series: Series) -> Iterator[tuple[float | str, float, list[float]]]:
    for x, y in zip(series.x, series.y, strict=True):
        point = y if isinstance(y, Estimate) else Estimate(y)
        if point.value is not None and math.isfinite(point.value):
            bounds = [bound for bound in (point.low, point.high) if bound is not None and math.isfinite(bound)]
            yield x, point.value, bounds


def _names(chart: Chart) -> list[float | str]:
    return list(dict.fromkeys(x for series in chart.series for x in series.x))


def _lines(chart: Chart, values: list[float], legend: list[tuple[str, str]]) -> Drawing:
    drawing, names = Drawing(LINE_HEIGHT, legend), _names(chart)
    left, right, bottom, top = 66, WIDTH - MARGIN, LINE_HEIGHT - FOOT, 8
    numbers = [x for x in names if not isinstance(x, str)]
    if chart.diagonal:
        values = numbers = values + numbers
    y_of = Axis(values, bottom, top, chart.percent)
    if any(isinstance(x, str) for x in names):
        x_at = {name: left + (right - left) * (n + 0.5) / len(names) for n, name in enumerate(names)}
        x_labels = [(x, str(name)) for name, x in x_at.items()][:: math.ceil(len(names) / 10)]
    else:
        x_of = Axis(numbers, left, right, chart.percent and chart.diagonal)
        x_at = {x: x_of(x) for x in numbers}
        x_labels = list(zip(map(x_of, x_of.ticks), x_of.labels, strict=True))
    for tick, label in zip(y_of.ticks, y_of.labels, strict=True):
        drawing.line(left, y_of(tick), right, y_of(tick), class_="grid")
        drawing.add("text", label, x=left - 8, y=y_of(tick) + 4, text_anchor="end")
    for x, label in x_labels:
        drawing.add("text", label, x=x, y=bottom + 18)
    drawing.add("text", chart.x_label, x=(left + right) / 2, y=bottom + 38, class_="axis")
    drawing.add("text", chart.y_label, x=-(top + bottom) / 2, y=12, transform="rotate(-90)", class_="axis")
    if chart.diagonal:
        drawing.line(left, bottom, right, top, class_="reference")
    if chart.reference is not None:
        drawing.line(left, y_of(chart.reference), right, y_of(chart.reference), class_="reference")
    for series, (_, colour) in reversed(list(zip(chart.series, legend, strict=True))):
        points = [(x_at[x], y_of(y), bounds) for x, y, bounds in _points(series)]
        drawing.add("polyline", points=" ".join(f"{x:.1f},{y:.1f}" for x, y, _ in points), stroke=colour)
        for x, y, bounds in points:
            if bounds:
                drawing.line(x, y_of(bounds[0]), x, y_of(bounds[-1]), stroke=colour, class_="interval")
            drawing.add("circle", cx=x, cy=y, r=3, fill=colour)
    return drawing


def _rows(chart: Chart, values: list[float], legend: list[tuple[str, str]]) -> Drawing:
    names = _names(chart)
    labels = [text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…" for text in map(str, names)]
    pitch = 13 * len(chart.series) + 10
    left, right, top = 14 + LETTER_WIDTH * max(map(len, labels)), WIDTH - MARGIN, 18
    bottom = top + pitch * len(names)
    drawing, x_of = Drawing(bottom + FOOT, legend), Axis(values, left, right, chart.percent)
    drawing.add("text", chart.x_label, x=0, y=11, text_anchor="start", class_="axis")
    for tick, label in zip(x_of.ticks, x_of.labels, strict=True):
        drawing.line(x_of(tick), top, x_of(tick), bottom, class_="grid")
        drawing.add("text", label, x=x_of(tick), y=bottom + 18)
    for n, label in enumerate(labels):
        drawing.add("text", label, x=left - 8, y=top + pitch * (n + 0.5) + 4, text_anchor="end")
    drawing.add("text", chart.y_label, x=(left + right) / 2, y=bottom + 38, class_="axis")
    if chart.reference is not None:
        drawing.line(x_of(chart.reference), top, x_of(chart.reference), bottom, class_="reference")
    for n, (series, (_, colour)) in enumerate(zip(chart.series, legend, strict=True)):
        for name, value, bounds in _points(series):
            x, y = x_of(value), top + pitch * names.index(name) + 11.5 + 13 * n
            if chart.kind == "bar":
                drawing.add("rect", x=min(x, x_of(0)), y=y - 6, width=abs(x - x_of(0)), height=12, fill=colour)
            else:
                drawing.add("circle", cx=x, cy=y, r=4, fill=colour)
            if bounds:
                stroke = "#10151c" if chart.kind == "bar" else colour
                drawing.line(x_of(bounds[0]), y, x_of(bounds[-1]), y, stroke=stroke, class_="interval")
    return drawing
