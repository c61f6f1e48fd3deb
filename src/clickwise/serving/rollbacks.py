"""Which models a journal has served, so that a restart does not undo a rollback.

The note `models` holds `served`, their ids in the order of first use, `rejected`, those that a swap went back from,
and `current`, the id and folder of the last.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from clickwise.api.model import Model
from clickwise.errors import UserError
from clickwise.serving.journal.contract import Journal
from clickwise.system.progress import logger

REMEMBERED = 1000


def history_with(journal: Journal, model: Model, folder: Path | None, replaced: Model | None = None) -> dict[str, Any]:
    """The note `models` once this model is served, at a start or in place of another."""
    history = journal.notes().get("models", {})
    served, rejected = history.get("served", []), [id_ for id_ in history.get("rejected", []) if id_ != model.id]
    if replaced is not None and replaced.id not in rejected and _is_earlier(model, replaced, served):
        rejected.append(replaced.id)
        if model.id not in served and replaced.id in served:
            served.insert(served.index(replaced.id), model.id)
    served = served if model.id in served else [*served, model.id]
    current = {"id": model.id, "folder": folder and str(folder.resolve())}  # A link may be moved.
    return {"served": served[-REMEMBERED:], "rejected": rejected[-REMEMBERED:], "current": current}


def _is_earlier(model: Model, other: Model, served: list[str]) -> bool:
    if model.id in served:
        return other.id not in served[: served.index(model.id) + 1]
    return model.cut_off is not None and other.cut_off is not None and model.cut_off < other.cut_off


def stand_in(
    journal: Journal, model: Model, load: Callable[[Path], tuple[Path | None, Model]]
) -> tuple[Path | None, Model] | None:
    """The model to start with instead, if this one was rolled back."""
    history = journal.notes().get("models", {})
    if model.id not in history.get("rejected", ()) or not (folder := history["current"]["folder"]):
        return None
    problem = f"Model {model.id} was rolled back, and the model that replaced it is no longer in {folder}"
    try:
        path, current = load(Path(folder))
    except UserError as error:
        raise UserError(f"{problem}. Start with another model. {error}") from error
    if current.id != history["current"]["id"]:
        raise UserError(f"{problem}. Start with another model.")
    logger.warning("Model %s was rolled back, so %s is served. To serve it after all, swap to it.", model.id, folder)
    return path, current
