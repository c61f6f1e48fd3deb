"""`evaluate`: how a saved model does on a later log, alone or against another model."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from clickwise.api.scoring import Part
from clickwise.evaluation.columns import EvaluationColumns, credited, discount_notes, free_name, scored, top_position
from clickwise.evaluation.release import check
from clickwise.evaluation.report import Report, build_report
from clickwise.events.discounts import Discounts
from clickwise.features.layout import Layout
from clickwise.kernels.scalar import uniforms
from clickwise.schema.roles import OPENS_PAGE, ROW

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
    layout: Layout
    sample: Sample
    discounts: Discounts
    log_name: str
    log_rows: int


def sample_unseen(parts: Iterable[Part], layout: Layout, discounts: Discounts, memory: int) -> Sample:
    columns, sample = EvaluationColumns(layout), Sample(max(memory // ROW_BYTES, MIN_ROWS))
    for part in parts:
        if not part.in_sample:
            added = part.frame.select(credit=discounts.credit, pclick=part.prediction.pclick)
            sample.add(part.frame, columns.facts(part.frame, part.batch).hstack(added))
    return sample


def assess(own: Unseen, against: Unseen | None, baseline_column: str | None, frozen: bool) -> Assessment:
    facts, measurable, names = own.sample.rows(), own.sample.offered, {"pclick": own.model_name}
    drawn, rows = own.sample.share < 1, own.log_rows
    if against:
        drawn |= against.sample.share < 1
        other, measurable = against.sample.rows().select(ROW, other="pclick"), min(measurable, against.sample.offered)
        facts, names["other"] = facts.join(other, on=ROW, maintain_order="left"), f"{against.model_name} (against)"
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
    title, top = f"{own.model_name} on {own.log_name}", top_position(own.layout)
    report = build_report(both, title=title, baseline=names.get("other", production), top_position=top, notes=notes)
    return Assessment(report, check(both, own.model_name, names["other"]) if against else [])
