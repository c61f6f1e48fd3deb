"""The commands that make and use models."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from clickwise.cli import options
from clickwise.errors import UserError

if TYPE_CHECKING:
    from clickwise.evaluation.document import Report

NewModel = Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model folder to write.")]


def show(report: Report, folder: Path | None) -> None:
    print(f"\n{report.table()}\n\n{report.verdict}")
    if report.figures.get("split"):
        print(*next(section.findings for section in report.sections if section.title == "Experiments"), sep="\n")
    if folder:
        print(f"Report: {folder / 'report.html'}")


@options.reads_logs(*options.TRAINING, "baseline_column", "ray")
def train(
    logs: options.Logs,
    output: NewModel,
    model: Annotated[
        str | None, Option(metavar="NAME", help="auto, lr, nn, rnn, gru, gbdt, gru+gbdt and more.")
    ] = None,
    **shared: Any,
) -> None:
    """Train a calibrated model on an impression log, and write a report on it.

    If it is interrupted, run the same command again: it resumes.

    \b
    Examples:
      clickwise train log.parquet -o model
      clickwise train 'logs/*.csv.gz' -o model --column user=visitor --features tab
    """
    from clickwise.api import train as pipeline

    trained = pipeline.train(logs, model=model, output=output, **shared)
    assert trained.report
    show(trained.report, output)
    print(f"Model: {output}")


@options.reads_logs("frozen", "ray")
def predict(
    model: options.ModelFolder,
    logs: options.Logs,
    output: Annotated[Path, Option("--output", "-o", metavar="OUT", help="A .parquet or .csv file.")],
    position: Annotated[str | None, Option(metavar="P", help="Score each row as if first on its page, at P.")] = None,
    keep: Annotated[str, Option(metavar="A,B", help="Columns of the log to copy to the output.")] = "",
    parts: Annotated[bool, Option("--parts", help="Make OUT a folder, with a file from each worker.")] = False,
    **shared: Any,
) -> None:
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
    rows = loaded.write_predictions(logs, output, keep=split_names(keep), position=position, parts=parts, **shared)
    print(f"Wrote {rows:,} rows to {output}.")


@options.reads_logs("frozen", "baseline_column")
def evaluate(
    model: options.ModelFolder,
    logs: options.Logs,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="Where report.html and metrics.json go.")
    ] = None,
    against: Annotated[Path | None, Option(metavar="MODEL", help="Another model, to compare with.")] = None,
    check: Annotated[bool, Option("--check", help="Exit 1 if it is worse than that one, or miscalibrated.")] = False,
    **shared: Any,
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
        raise typer.Exit(bool(objections) * 1)


@options.reads_logs()
def update(model: options.ModelFolder, logs: options.Logs, output: NewModel, **shared: Any) -> None:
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
