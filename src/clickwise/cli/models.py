"""The commands that make and use models."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import option

from clickwise.cli import options
from clickwise.errors import UserError

if TYPE_CHECKING:
    from clickwise.evaluation.document import Report

new_model = options.output("MODEL", "The model folder to write.")


def show(report: Report, folder: Path | None) -> None:
    print(f"\n{report.table()}\n\n{report.verdict}")
    if report.figures.get("split"):
        print(*next(section.findings for section in report.sections if section.title == "Experiments"), sep="\n")
    if folder:
        print(f"Report: {folder / 'report.html'}")


@click.command
@options.logs
@new_model
@option("--model", metavar="NAME", help="auto, lr, nn, rnn, gru, gbdt, gru+gbdt and more.")
@options.reads_logs(*options.TRAINING, "baseline_column", "ray")
def train(logs: tuple[str, ...], output: Path, **shared: Any) -> None:
    """Train a calibrated model on an impression log, and write a report on it.

    If it is interrupted, run the same command again: it resumes.

    \b
    Examples:
      clickwise train log.parquet -o model
      clickwise train 'logs/*.csv.gz' -o model --column user=visitor --features tab
    """
    from clickwise.api import train as pipeline

    trained = pipeline.train(logs, output=output, **shared)
    assert trained.report
    show(trained.report, output)
    print(f"Model: {output}")


@click.command
@options.model_folder
@options.logs
@options.output("OUT", "A .parquet or .csv file.")
@option("--position", metavar="P", help="Score each row as if first on its page, at P.")
@options.names("--keep", "A,B", "Columns of the log to copy to the output.")
@option("--parts", is_flag=True, help="Make OUT a folder, with a file from each worker.")
@options.reads_logs("frozen", "ray")
def predict(model: Path, logs: tuple[str, ...], output: Path, keep: str, **shared: Any) -> None:
    """Write each row's click probability, as the column `pclick`, in input order.

    A model that has learned sales adds `pconversion` and `conversion_value`.

    \b
    Examples:
      clickwise predict model later.parquet -o scores.parquet
      clickwise predict model candidates.csv -o scores.csv --position ML-1 --keep page,ad
    """
    from clickwise.api.model import load
    from clickwise.config import split_names

    loaded = replace(load(model), single_use=True)
    rows = loaded.write_predictions(logs, output, keep=split_names(keep), **shared)
    print(f"Wrote {rows:,} rows to {output}.")


@click.command
@options.model_folder
@options.logs
@option("--output", "-o", type=options.PATH, metavar="DIR", help="Where report.html and metrics.json go.")
@option("--against", type=options.PATH, metavar="MODEL", help="Another model, to compare with.")
@option("--check", is_flag=True, help="Exit 1 if it is worse than that one, or miscalibrated.")
@options.reads_logs("frozen", "baseline_column")
def evaluate(
    model: Path, logs: tuple[str, ...], output: Path | None, against: Path | None, check: bool, **shared: Any
) -> None:
    """Measure a model on the rows of a log that come after its cut-off.

    \b
    Examples:
      clickwise evaluate model later.parquet -o report
      clickwise evaluate new today.parquet --against model --check
    """
    if check and not against:
        raise UserError("--check needs a model to compare with: add --against MODEL.")
    from clickwise.api.model import load
    from clickwise.io.outputs import refuse_report_overwriting

    loaded, rival = load(model), load(against) if against else None
    for each in (loaded, rival):
        if output and each:
            refuse_report_overwriting(output, logs, config=each.config.log)
    report, objections = loaded.assess(logs, against=rival, **shared)
    if output:
        report.write(output)
    show(report, output)
    if check:
        print("\n".join(["The check failed.", *objections]) if objections else "The check passed.")
        sys.exit(1 if objections else 0)


@click.command
@options.model_folder
@options.logs
@new_model
@options.reads_logs()
def update(model: Path, logs: tuple[str, ...], output: Path, **shared: Any) -> None:
    """Carry a model forward over new days, without the old log. Rows that it already holds are skipped.

    \b
    Example:
      clickwise update model yesterday.parquet -o new
    """
    from clickwise.api import update
    from clickwise.api.model import load
    from clickwise.io.outputs import refuse_model_overwriting
    from clickwise.state.storage import check_replaceable

    check_replaceable(output, "model")
    loaded = load(model)
    refuse_model_overwriting(output, logs, config=loaded.config.log)
    update.update(loaded, logs, **shared).save(output)
    print(f"Model: {output}")
