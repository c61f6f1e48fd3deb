"""`evaluate`: how a saved model does on a later log, alone or against another model."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from clickwise.api.model import Model
from clickwise.api.scoring import Seen
from clickwise.config import DEFAULT_MEMORY, memory_bytes
from clickwise.errors import UserError
from clickwise.evaluation.columns import EvaluationColumns, credited, discount_notes, free_name, scored, top_position
from clickwise.evaluation.release import check
from clickwise.evaluation.report import Report, build_report
from clickwise.events.discounts import Discounts, find_discounts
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


def evaluate(
    model: Model,
    log: Any,
    *,
    frozen: bool = False,
    baseline_column: str | None = None,
    against: Model | None = None,
    columns: Mapping[str, str] | None = None,
    memory: str | int = DEFAULT_MEMORY,
) -> Assessment:
    """Only rows that no model here has seen are measured. `baseline_column` holds a production score."""

    def unseen(model: Model, baseline: str | None) -> tuple[Sample, Discounts, str, int]:
        options = {"frozen": frozen, "columns": columns, "memory": memory, "need": ("click",), "baseline": baseline}
        with model.open(log, **options) as opened:  # type: ignore[arg-type]
            discounts = find_discounts(
                model.layout,
                Seen(model.start(), opened, model.sources).frames(opened, seen=False),
                model.state["features"],
            )
            evaluation_columns, sample = (
                EvaluationColumns(model.layout, discounts),
                Sample(max(memory_bytes(memory) // 2 // ROW_BYTES, MIN_ROWS)),
            )
            for part in model.score(opened, frozen):
                if not part.in_sample:
                    sample.add(
                        part.frame,
                        evaluation_columns.facts(part.frame, part.batch).with_columns(pclick=part.prediction.pclick),
                    )
            if not sample.offered:
                raise UserError(f"Every row of {opened.name} comes before the cut-off of {model.id}. Give a later log.")
            return sample, discounts, opened.name, opened.rows

    sample, discounts, name, rows = unseen(model, baseline_column)
    facts, measurable, names = sample.rows(), sample.offered, {"pclick": model.name}
    drawn = sample.share < 1
    if against:
        sample = unseen(against, None)[0]
        drawn |= sample.share < 1
        other, measurable = sample.rows().select(ROW, other="pclick"), min(measurable, sample.offered)
        facts, names["other"] = facts.join(other, on=ROW, maintain_order="left"), f"{against.name} (against)"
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
    notes += discount_notes(discounts)
    title, top = f"{model.name} on {name}", top_position(model.layout)
    report = build_report(both, title=title, baseline=names.get("other", production), top_position=top, notes=notes)
    return Assessment(report, check(both, model.name, names["other"]) if against else [])
