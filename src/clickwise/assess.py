"""`evaluate`: how a saved model does on a later log, alone or against another model."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import polars as pl

from clickwise.config import DEFAULT_MEMORY
from clickwise.errors import UserError
from clickwise.evaluation.release import check
from clickwise.evaluation.report import Report, build_report
from clickwise.ledger import Ledger, free_name, scored, top_position
from clickwise.log.schema import ROW
from clickwise.model import Model


class Assessment(NamedTuple):
    report: Report
    objections: list[str]  # Why the model should not replace the one that it was held against.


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

    def unseen(model: Model, baseline: str | None) -> tuple[pl.DataFrame, str, int]:
        options = {"frozen": frozen, "columns": columns, "memory": memory, "need": ("click",), "baseline": baseline}
        with model.open(log, **options) as opened:  # type: ignore[arg-type]
            ledger = Ledger(model.layout)
            parts = [
                ledger.facts(part.frame, part.batch).with_columns(part.frame[ROW], pclick=part.pclick)
                for part in model.score(opened, frozen)
                if not part.in_sample
            ]
            if not parts:
                raise UserError(f"Every row of {opened.name} comes before the cut-off of {model.id}. Give a later log.")
            return pl.concat(parts), opened.name, opened.rows

    facts, name, rows = unseen(model, baseline_column)
    names = {"pclick": model.name}
    if against:
        other = unseen(against, None)[0].select(ROW, other="pclick")
        facts, names["other"] = facts.join(other, on=ROW, maintain_order="left"), f"{against.name} (against)"
    scores = {name: facts[column].to_numpy() for column, name in names.items()}
    production = baseline_column and free_name(baseline_column, scores)
    both = scored(facts.drop(ROW, *names), scores, production)
    notes = [
        "Scores come from the stored state." if frozen else "The model kept learning from clicks, as in production."
    ]
    if rows > len(facts):
        notes.append(f"{rows - len(facts):,} of {rows:,} rows come before a model's cut-off, and are left out.")
    title, top = f"{model.name} on {name}", top_position(model.layout)
    report = build_report(both, title=title, baseline=names.get("other", production), top_position=top, notes=notes)
    return Assessment(report, check(both, model.name, names["other"]) if against else [])
