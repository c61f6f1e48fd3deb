"""Starting and ending a deployment's A/B test.

The journal's note `challenger` has the test that was last asked for by a call, which every replica takes up, also
after a restart. Its `ended` names the last test that was ended, which a command line does not start again.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from clickwise.api.model import Location, Model
from clickwise.errors import UserError
from clickwise.serving.experiments import ChallengerRequest, Experiment
from clickwise.serving.replica import Replica
from clickwise.system.progress import logger
from clickwise.system.settings import convert_settings

NOTE = "challenger"


class Challengers:
    def __init__(self, replica: Replica, load: Callable[[Model | Location], tuple[Path | None, Model]]) -> None:
        self._replica, self._load, self._noted = replica, load, dict[str, Any]()

    def start(self, model: Model | Location | None, settings: dict[str, Any], *, is_option: bool = False) -> None:
        """A model that has no folder is tested on this replica alone, until it stops."""
        asked = convert_settings(settings, ChallengerRequest, "The challenger")
        path, loaded = (None, None) if model is None else self._load(model)
        if loaded is None and asked.reserve is None and asked.threshold is None:
            raise UserError("A challenger needs a `path`, a `reserve` or a `threshold`.")
        with self._replica.tending:
            is_own = loaded is not None and loaded.id != self._replica.model.id
            asked = msgspec.structs.replace(asked, path=str(path.resolve()) if path and is_own else None)
            experiment = Experiment(loaded.id if loaded and is_own else "", asked)
            if is_option and (self._noted.get("running") or self._noted.get("ended") == experiment.split):
                logger.warning("A call has replaced or ended this challenger, so it is not started. PUT it to go on.")
            elif is_option or (is_own and not path):
                self._replica.challenge(experiment, loaded)
            else:
                self._tell(experiment, loaded, {"running": msgspec.json.decode(msgspec.json.encode(experiment))})

    def end(self, experiment: Experiment | None) -> None:
        with self._replica.tending:
            self._tell(None, None, {"ended": experiment.split if experiment else self._noted.get("ended")})

    def _tell(self, experiment: Experiment | None, model: Model | None, note: dict[str, Any]) -> None:
        self._replica.challenge(experiment, model, **{NOTE: note})
        self._noted = note

    def follow_note(self) -> None:
        """Take up what another replica, or this one before a restart, was asked."""
        if self._replica.journal.notes().get(NOTE, self._noted) == self._noted:
            return
        with self._replica.tending:
            note = self._replica.journal.notes().get(NOTE, {})
            experiment, model = msgspec.convert(note.get("running"), Experiment | None), None
            if experiment and experiment.asked.path:
                model = self._load(experiment.asked.path)[1]
                if model.id != experiment.model:
                    raise UserError(f"The challenger {experiment.model} is no longer in {experiment.asked.path}.")
            if note != self._noted:
                self._replica.challenge(None if model and model.id == self._replica.model.id else experiment, model)
            self._noted = note
