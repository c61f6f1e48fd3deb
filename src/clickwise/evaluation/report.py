"""The report of `train`, `evaluate` and `compare`."""

from collections.abc import Mapping, Sequence

from clickwise.evaluation import conclusion
from clickwise.evaluation.conversions import Conversions, conversion_section, conversion_verdict
from clickwise.evaluation.document import Report
from clickwise.evaluation.experiments import experiment_findings, experiment_section
from clickwise.evaluation.figures import Figures, Measured, compute
from clickwise.evaluation.scored import Scored
from clickwise.evaluation.sections import Cell, Chart, Section, Series, Table

MAX_CHARTED_MODELS, MAX_RANKED_MODELS = 3, 10
MAX_FEATURES = 20
HEADINGS = ["Model", "AUC", "RIG", "Log loss", "Predicted/actual"]
FORMATS = ["", ".4f", ".4f", ".5f", ".3f"]


def build_report(
    scored: Scored,
    *,
    title: str,
    baseline: str | None,
    top_position: str | None = None,
    importance: dict[str, float] | None = None,
    costs: dict[str, dict[str, float]] | None = None,
    notes: Sequence[str] = (),
    studies: Sequence[Section] = (),
    conversions: Conversions | None = None,
) -> Report:
    """The conclusion is about the first model of `scored`. `costs` gives models' "seconds" and "bytes"."""
    figures = compute(scored, baseline, costs or {})
    top = top_position or "the top position"
    sections = [
        _accuracy(figures, top),
        _calibration(figures),
        _positions(figures),
        _other_slices(figures),
        _importance(importance or {}),
        _costs(figures),
        conversion_section(conversions) if conversions else None,
        experiment_section(figures.experiments, figures.split),
        *studies,
    ]
    return Report(
        title=title,
        verdict=conclusion.verdict(figures),
        findings=[
            *conclusion.findings(figures, top),
            *([conversion_verdict(conversions)] if conversions else []),
            *(experiment_findings(figures.experiments, figures.split) if figures.split else []),
        ],
        notes=list(notes),
        summary=_summary(figures),
        sections=[section for section in sections if section is not None],
        figures=vars(figures)
        | {"top_position": top_position, "importance": importance or {}, "studies": list(studies)}
        | {"conversions": conversions},
    )


def conversion_report(conversions: Conversions, title: str, notes: Sequence[str] = ()) -> Report:
    """For a log of clicks alone."""
    section = conversion_section(conversions)
    findings = ["Every row is a click, so there is nothing to say of click rates."]
    verdict, figures = conversion_verdict(conversions), {"conversions": conversions}
    return Report(title, verdict, findings, notes, section.tables[0], [section], figures)


def _cells(name: str, model: Measured) -> list[Cell]:
    return [name, model.auc, model.rig, model.log_loss, model.predicted_over_actual]


def _summary(figures: Figures) -> Table:
    rows = [
        _cells(name if model.rows == figures.rows else f"{name} ({model.rows:,} of {figures.rows:,} rows)", model)
        for name, model in figures.models.items()
    ]
    return Table("", HEADINGS, rows, FORMATS)


def _charted(figures: Figures) -> list[str]:
    names = dict.fromkeys([figures.main, figures.baseline, figures.best, *figures.models])
    return [name for name in names if name is not None][:MAX_CHARTED_MODELS]


def _accuracy(figures: Figures, top: str) -> Section:
    views: dict[str, Mapping[str, Measured]] = {"All rows": figures.models}
    if at_top := {name: model.top for name, model in figures.models.items() if model.top is not None}:
        views[f"At {top}"] = at_top
    compared = any(model.gain for model in figures.models.values())
    best_first = sorted(figures.models, key=lambda name: -(figures.models[name].rig or 0))
    charted = {*best_first[:MAX_RANKED_MODELS], figures.main, figures.baseline}
    tables, gains, rigs = [], [], []
    for view, models in views.items():
        headings, formats, rows = HEADINGS, FORMATS, [_cells(name, model) for name, model in models.items()]
        if models is figures.models:
            headings, formats = [*headings, "Per-page AUC"], [*formats, ".4f"]
            rows = [[*row, model.page_auc] for row, model in zip(rows, figures.models.values(), strict=True)]
        if compared:
            headings, formats = [*headings, "RIG gain", "AUC gain"], [*formats, "+.4f", "+.4f"]
            for row, model in zip(rows, models.values(), strict=True):
                row += [model.gain.rig, model.gain.auc] if model.gain else ["baseline", "baseline"]
        tables.append(Table(view, headings, rows, formats))
        models = {name: models[name] for name in best_first if name in charted}
        gain = {name: model.gain.rig for name, model in models.items() if model.gain}
        gains.append(Series(view, list(gain), list(gain.values())))
        rigs.append(Series(view, list(models), [model.rig for model in models.values()]))
    charts = [Chart("bar", "Relative information gain", "Model", "RIG (higher is better)", rigs)]
    if compared:
        charts.append(Chart("dot", f"Gain over {figures.baseline}", "Model", "RIG gain, with 95% interval", gains, 0))
    text = (
        "RIG is the share of log loss that a model removes, against always predicting the rows' own click rate. "
        "AUC is the chance that a click is scored above a non-click, and per-page AUC is that chance within one page. "
        "A gain whose interval holds zero may be noise."
    )
    if len(best_first) > MAX_RANKED_MODELS + 1:
        text += f" The charts show the {MAX_RANKED_MODELS} best models, and the tables all {len(best_first)}."
    return Section("Accuracy", text, tables, charts)


def _slice_series(figures: Figures, families: Sequence[str], figure: str) -> list[Series]:
    parts = [part for family in families for part in figures.slices.get(family, {}).items()]
    return [
        Series(name, [part for part, _ in parts], [getattr(models[name], figure) for _, models in parts])
        for name in _charted(figures)
    ]


def _calibration(figures: Figures) -> Section:
    curves = {name: figures.models[name].calibration_curve for name in _charted(figures)}
    series = [Series(name, [p.predicted for p in curve], [p.actual for p in curve]) for name, curve in curves.items()]
    labels = "Actual against predicted click rate", "Predicted", "Actual"
    charts = [Chart("line", *labels, series, diagonal=True, percent=True)]
    if len(figures.slices.get("day", ())) > 1:
        days = [
            Series(s.name, [str(day)[5:] for day in s.x], s.y) for s in _slice_series(figures, ["day"], "calibration")
        ]
        if len(set(days[0].x)) < len(days[0].x):  # over a year, month and day repeat
            days = _slice_series(figures, ["day"], "calibration")
        charts.append(Chart("line", "Predicted/actual over time", "Day (UTC)", "Predicted/actual", days, 1))
    for title, families in (("position", ["position"]), ("slice", ["novelty", "placement"])):
        series = _slice_series(figures, families, "calibration")
        if series[0].x:
            charts.append(Chart("dot", f"Predicted/actual by {title}", title.title(), "Predicted/actual", series, 1))
    text = (
        "Prices and thresholds use the probabilities themselves, so predicted clicks should equal actual ones. "
        "The dashed lines are perfect, and the whiskers are 95% intervals."
    )
    return Section("Calibration", text, charts=charts)


def _slice_tables(figures: Figures, families: Sequence[str]) -> list[Table]:
    parts = [part for family in families for part in figures.slices.get(family, {}).items()]
    names, main = [name for name, _ in parts], [models[figures.main] for _, models in parts]
    sizes: list[list[Cell]] = [
        ["Rows", *(part.rows for part in main)],
        ["Clicks", *(round(part.clicks) for part in main)],
    ]
    tables = [Table("Size", ["", *names], sizes)]
    for title, figure, spec in (
        ("RIG", "rig", ".4f"),
        ("AUC", "auc", ".4f"),
        ("Predicted/actual", "predicted_over_actual", ".3f"),
    ):
        rows = [[name, *(_slice_cell(models[name], figure) for _, models in parts)] for name in figures.models]
        tables.append(Table(title, ["Model", *names], rows, [spec] * (len(names) + 1)))
    return tables


def _slice_cell(part: Measured, figure: str) -> Cell:
    if (value := getattr(part, figure)) is not None:
        return value
    return "no scores" if not part.rows else "all clicks" if part.clicks else "no clicks"


def _positions(figures: Figures) -> Section | None:
    if "position" not in figures.slices:
        return None
    charted = ["zone" if "zone" in figures.slices else "position"]
    charts = [
        Chart("bar", f"{label} by position", "Position", label, _slice_series(figures, charted, label.lower()))
        for label in ("RIG", "AUC")
    ]
    text = "Each group of rows is measured against its own click rate."
    if "zone" in figures.slices:
        text += " Top first is the highest mainline position, and is part of the mainline."
    return Section("Positions", text, _slice_tables(figures, ["zone", "position"]), charts)


def _other_slices(figures: Figures) -> Section | None:
    families = [family for family in ("novelty", "placement") if family in figures.slices]
    if not families:
        return None
    text = "A slice with only clicks or only non-clicks has no RIG or AUC, and is marked so."
    return Section("Other slices", text, _slice_tables(figures, families))


def _importance(importance: dict[str, float]) -> Section | None:
    if not importance:
        return None
    names = sorted(importance, key=importance.__getitem__, reverse=True)[:MAX_FEATURES]
    chart = Chart("bar", "Importance", "Feature", "Importance", [Series("", names, [importance[n] for n in names])])
    return Section("Features", f"The {len(names)} most important of {len(importance)}.", charts=[chart])


def _costs(figures: Figures) -> Section | None:
    rows: list[list[Cell]] = [
        [name, model.rig, model.seconds, None if model.bytes is None else model.bytes / 1e6]
        for name, model in figures.models.items()
        if model.seconds is not None or model.bytes is not None
    ]
    table = Table("", ["Model", "RIG", "Seconds", "Megabytes"], rows, ["", ".4f", ",.1f", ",.2f"])
    text = "Features and stages that models share count in full for each. Size is weights and state."
    return Section("Time and size", text, [table]) if rows else None
