"""The report of `train`, `evaluate` and `compare`."""

from collections.abc import Mapping, Sequence

from clickwise.evaluation import conclusion
from clickwise.evaluation.breakdown import slice_sections
from clickwise.evaluation.conversions import Conversions, conversion_section, conversion_verdict
from clickwise.evaluation.document import Report
from clickwise.evaluation.experiments import experiment_findings, experiment_section
from clickwise.evaluation.figures import Figures, Measured, compute
from clickwise.evaluation.scored import Scored
from clickwise.evaluation.sections import Cell, Chart, Section, Series, Table

MAX_RANKED_MODELS = 10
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
    labels: Mapping[str, str] | None = None,
    lead: Section | None = None,
    is_test_span: bool = False,
) -> Report:
    """The conclusion is about the first model of `scored`. `costs` gives models' "seconds" and "bytes".

    `labels` are what the page calls models, in place of their keys in metrics.json.
    """
    keyed = compute(scored, baseline, costs or {})
    figures, top = keyed.relabelled(labels or {}), top_position or "the top position"
    scope = f"Only the test span counts: the log's last {figures.rows:,} rows, and not the whole log." * is_test_span
    sections = [
        lead,
        _accuracy(figures, top),
        *slice_sections(figures),
        _importance(importance or {}),
        _costs(figures),
        conversion_section(conversions) if conversions else None,
        experiment_section(figures.experiments, figures.split, scope),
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
        figures=vars(keyed)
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
