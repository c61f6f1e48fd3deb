"""A report's sections on calibration, positions, days and other slices."""

from collections.abc import Mapping

from clickwise.evaluation.figures import Figures, Measured
from clickwise.evaluation.release import is_miscalibrated
from clickwise.evaluation.sections import Cell, Chart, Section, Series, Table

MAX_CHARTED_MODELS = 3
TITLES = {
    "position": "Position",
    "zone": "Zone",
    "placement": "Placement",
    "novelty": "New or known",
    "day": "Day (UTC)",
}
MEASURES = {"RIG": ("rig", ".4f"), "AUC": ("auc", ".4f"), "Predicted/actual": ("predicted_over_actual", ".3f")}


def slice_sections(figures: Figures) -> list[Section]:
    sections = [_calibration(figures)]
    if "position" in figures.slices:
        sections.append(_positions(figures))
    if tables := _tables(figures, "novelty") + _tables(figures, "placement"):
        text = "A slice with only clicks or only non-clicks has no RIG or AUC, and is marked so."
        sections.append(Section("Other slices", text, tables))
    if "day" in figures.slices:
        sections.append(Section("Days", "The first and the last may be parts of days.", _tables(figures, "day")[:1]))
    return sections


def _charted(figures: Figures) -> list[str]:
    names = dict.fromkeys([figures.main, figures.baseline, figures.best, *figures.models])
    return [name for name in names if name is not None][:MAX_CHARTED_MODELS]


def _series(figures: Figures, parts: Mapping[str, Mapping[str, Measured]], figure: str) -> list[Series]:
    return [
        Series(name, list(parts), [_cell(models[name], figure) for models in parts.values()])
        for name in _charted(figures)
    ]


def _cell(part: Measured, figure: str) -> Cell:
    if part.clicks and (value := getattr(part, figure)) is not None:
        return value
    return "no scores" if not part.rows else "all clicks" if part.clicks else "no clicks"


def _calibration(figures: Figures) -> Section:
    curves = {name: figures.models[name].calibration_curve for name in _charted(figures)}
    series = [Series(name, [p.predicted for p in curve], [p.actual for p in curve]) for name, curve in curves.items()]
    labels = "Actual against predicted click rate", "Predicted", "Actual"
    charts, ratio = [Chart("line", *labels, series, diagonal=True, percent=True)], "Predicted/actual"
    if len(days := figures.slices.get("day", {})) > 1:
        without_year = {day[5:]: models for day, models in days.items()}
        series = _series(figures, without_year if len(without_year) == len(days) else days, "calibration")
        charts.append(Chart("line", f"{ratio} over time", TITLES["day"], ratio, series, 1))
    charts += [
        Chart("dot", f"{ratio} by {family}", TITLES[family], ratio, _series(figures, parts, "calibration"), 1)
        for family, parts in figures.slices.items()
        if family not in ("day", "zone")
    ]
    text = (
        "Prices and thresholds use the probabilities themselves, so predicted clicks should equal actual ones. "
        "The dashed lines are perfect, and the whiskers are 95% intervals."
    )
    return Section("Calibration", text, charts=charts)


def _tables(figures: Figures, family: str) -> list[Table]:
    """The main model in full, and then all models by each measure."""
    if not (parts := figures.slices.get(family)):
        return []
    rows: list[list[Cell]] = []
    for name, models in parts.items():
        part = models[figures.main]
        measured = [_cell(part, figure) for figure in ("rig", "auc", "calibration")]
        flag = "off" if is_miscalibrated(part.calibration) else ""
        rows.append([name, part.rows, part.clicks, part.predicted_clicks, *measured, flag])
    columns = [TITLES[family], "Rows", "Clicks", "Predicted", *MEASURES, "Flag"]
    tables = [Table(f"{figures.main} by {family}", columns, rows, ["", ",", ",.0f", ",.0f", ".4f", ".4f", ".2f", ""])]
    for title, (figure, spec) in MEASURES.items() if len(figures.models) > 1 else ():
        rows = [[name, *(_cell(models[name], figure) for models in parts.values())] for name in figures.models]
        tables.append(Table(f"{title} by {family}", ["Model", *parts], rows, [spec] * (len(parts) + 1)))
    return tables


def _positions(figures: Figures) -> Section:
    parts = figures.slices.get("zone", figures.slices["position"])
    charts = [
        Chart("bar", f"{label} by position", "Position", label, _series(figures, parts, label.lower()))
        for label in ("RIG", "AUC")
    ]
    text = "Each group of rows is measured against its own click rate."
    if "zone" in figures.slices:
        text += " Top first is the highest mainline position, and is part of the mainline."
    return Section("Positions", text, _tables(figures, "zone") + _tables(figures, "position"), charts)
