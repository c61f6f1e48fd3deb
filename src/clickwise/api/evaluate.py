"""`evaluate`: how a saved model does on a later log, alone or against another model."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from clickwise.api.scoring import Part
from clickwise.evaluation.columns import EvaluationColumns, credited, discount_notes, free_name, scored, top_position
from clickwise.evaluation.conversions import Conversions, measure_conversions
from clickwise.evaluation.release import check
from clickwise.evaluation.report import Report, build_report, conversion_report
from clickwise.evaluation.scored import Scored
from clickwise.events.discounts import Discounts
from clickwise.features.layout import Layout
from clickwise.io.columns import sale_time
from clickwise.kernels.scalar import uniforms
from clickwise.models.conversions.delay import share_by
from clickwise.schema.events import NEVER
from clickwise.schema.roles import OPENS_PAGE, ROW
from clickwise.state.stores import State

# What a measured row costs while the report is made, and how many are measured however small the budget.
ROW_BYTES, MIN_ROWS = 250, 100_000
DRAW = "_draw"


class Assessment(NamedTuple):
    report: Report
    objections: list[str]  # Why the model should not replace the one that it was held against.


class Sample:
    """All rows while there are no more than `most`, and else whole pages drawn at random.

    A page's draw depends on its place in the input alone, so of two samples of a log the smaller lies in the larger.
    """

    def __init__(self, most: int) -> None:
        self.most, self.share, self.offered = most, 1.0, 0
        self.parts: list[pl.DataFrame] = []

    def add(self, frame: pl.DataFrame, facts: pl.DataFrame) -> None:
        pages = frame.select(pl.when(OPENS_PAGE).then(ROW).forward_fill()).to_series().to_numpy()
        facts = facts.with_columns(frame[ROW], pl.Series(DRAW, uniforms(pages.astype(np.uint64), 0)))
        self.parts.append(facts if self.share == 1 else facts.filter(pl.col(DRAW) < self.share))
        self.offered += len(facts)
        while sum(map(len, self.parts)) > self.most:
            self.share *= 0.8
            self.parts = [pl.concat(self.parts).filter(pl.col(DRAW) < self.share)]

    def rows(self) -> pl.DataFrame:
        return pl.concat(self.parts).drop(DRAW)


class Unseen(NamedTuple):
    """One model's scores of the rows that it has not seen."""

    model_name: str
    label: str  # What tells it from another model of that name.
    layout: Layout
    sample: Sample
    discounts: Discounts
    log_name: str
    log_rows: int
    conversions: State | None


def sample_unseen(parts: Iterable[Part], layout: Layout, discounts: Discounts, memory: int) -> Sample:
    columns, sample = EvaluationColumns(layout), Sample(max(memory // ROW_BYTES, MIN_ROWS))
    for part in parts:
        if not part.in_sample:
            added = part.frame.select(credit=discounts.credit, pclick=part.prediction.pclick)
            if part.prediction.pconversion is not None and "conversion" in part.frame.columns:
                added = added.hstack(_sales(part, layout.timed))
            sample.add(part.frame, columns.facts(part.frame, part.batch).hstack(added))
    return sample


def _sales(part: Part, timed: bool) -> pl.DataFrame:
    frame, prediction = part.frame, part.prediction
    times = [name for name in ("click_time", "time") if name in frame.columns and timed]
    return frame.select(
        pconversion=prediction.pconversion,
        pvalue=pl.lit(None, pl.Float64) if prediction.conversion_value is None else prediction.conversion_value,
        clicked_at=pl.coalesce(times) if times else pl.lit(NEVER, pl.Int64),
        sale_time=sale_time(frame.columns) if times else pl.lit(NEVER, pl.Int64),
    )


def _conversions(facts: pl.DataFrame, state: State | None) -> Conversions | None:
    if state is None or "pconversion" not in facts.columns:
        return None
    end, checkpoints = facts["time"][-1] if "time" in facts.columns else 0, state["table"]["values"]
    absent = {name: pl.lit(None, pl.Float64) for name in ("price", "conversion_value") if name not in facts.columns}
    clicks = facts.filter(pl.col("click") > 0).with_columns(**absent, clicks="click", weight="credit")
    due = share_by(checkpoints, end - clicks["clicked_at"].to_numpy())
    return measure_conversions(clicks.with_columns(due=due), end, checkpoints) if len(clicks) else None


def assess(own: Unseen, against: Unseen | None, baseline_column: str | None, frozen: bool) -> Assessment:
    facts, measurable, names = own.sample.rows(), own.sample.offered, {"pclick": own.model_name}
    drawn, rows, labels = own.sample.share < 1, own.log_rows, {}
    if against:
        drawn |= against.sample.share < 1
        other, measurable = against.sample.rows().select(ROW, other="pclick"), min(measurable, against.sample.offered)
        facts, names["other"] = facts.join(other, on=ROW, maintain_order="left"), f"{against.model_name} (against)"
        labels = {own.model_name: own.label, names["other"]: against.label + " again" * (against.label == own.label)}
    scores = {name: facts[column].to_numpy() for column, name in names.items()}
    production = baseline_column and free_name(baseline_column, scores)
    both = scored(credited(facts.drop(ROW, *names)), scores, production)
    notes = [
        "Scores come from the stored state." if frozen else "The model kept learning from clicks, as in production."
    ]
    measurable = measurable if drawn else len(facts)
    if rows > measurable:
        notes.append(f"{rows - measurable:,} of {rows:,} rows come before a model's cut-off, and are left out.")
    if drawn:
        notes.append(f"Random pages are measured: {len(facts):,} of {measurable:,} rows. More --memory takes more.")
    notes += discount_notes(own.discounts)
    title, top = f"{own.label if against else own.model_name} on {own.log_name}", top_position(own.layout)
    conversions = _conversions(facts, own.conversions)
    if conversions and (facts["click"] == facts["impressions"]).all():
        report = conversion_report(conversions, title, notes)
    else:
        baseline = names.get("other", production)
        report = build_report(
            both, title=title, baseline=baseline, top_position=top, notes=notes, conversions=conversions, labels=labels
        )
    if not against:
        return Assessment(report, [])
    objections = check(Scored(both.rows, {label: scores[name] for name, label in labels.items()}), *labels.values())
    verdict = f"{report.verdict} It {'fails' if objections else 'passes'} the release check."
    findings, figures = [*objections, *report.findings], report.figures | {"objections": objections}
    return Assessment(replace(report, verdict=verdict, findings=findings, figures=figures), objections)
