"""A model at work: features, stages and calibrator, following one stream of events."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from clickwise.events.records import UNSEEN, Batch, Folded, Rows
from clickwise.events.timeline import saved_clock
from clickwise.features.layout import Layout
from clickwise.features.pipeline import Fold
from clickwise.kernels.prepared import Prepared
from clickwise.models.calibrator import Calibrator
from clickwise.models.conversions.learner import CONVERSIONS, ConversionModel
from clickwise.models.network.stage import Network
from clickwise.models.prediction import Prediction
from clickwise.models.stage import Stage
from clickwise.schema.roles import SECOND
from clickwise.state.stores import State
from clickwise.state.table import HashTable


class Scorer:
    """All that comes after the features. It owns its stage, whose state it moves."""

    def __init__(self, stage: Stage, calibrator: Calibrator) -> None:
        self.stage, self.calibrator = stage, calibrator
        self.networks = [part for part in stage.walk() if isinstance(part, Network) and part.shape.recurrent]

    def peek(self, batch: Batch, slots: np.ndarray | None = None) -> Prepared[np.ndarray]:
        """Click probabilities. Nothing changes. With `slots`, each row is as if first on its page, in that slot."""
        batch = batch if slots is None else batch._replace(context=_moved(batch.context, slots))
        scoring, scores = self.stage.prepare(batch, advance=False)
        calibrating, pclicks = self.calibrator.peek(scores.logit, batch.context)
        return Prepared(scoring + calibrating, pclicks)

    def fold(self, folded: Folded, slots: np.ndarray | None = None) -> Prediction:
        """As `peek`, while the state follows the pages as they were really shown."""
        batch = folded.batch
        if slots is None:
            logits = self.stage.score(batch, advance=True).logit if len(batch.x) else np.empty(0, np.float32)
            return Prediction(self.calibrator.fold(folded, logits))
        # Each page is preceded by a copy of itself that nobody sees.
        count, moved = len(batch.x), _moved(batch.context, slots)
        order = np.argsort(np.tile(batch.context["page"], 2), kind="stable")
        both = batch.take(order % count)._replace(context=np.concatenate([moved, batch.context])[order])
        logits = self.stage.score(both, advance=True).logit
        return Prediction(self.calibrator.fold(folded, logits[order >= count], (logits[order < count], moved)))

    def state(self, features: State) -> State:
        """A copy of the state that goes with this state of the fold."""
        clock = saved_clock(features["timeline"])
        networks = [network.states.state(clock["elapsed"] // SECOND) for network in self.networks]
        return {"networks": networks} | self.calibrator.state(clock["base"])

    def restore(self, state: State) -> None:
        self.calibrator.restore(state)
        for network, saved in zip(self.networks, state["networks"], strict=True):
            network.states.restore(saved)


def _moved(context: np.ndarray, slots: np.ndarray) -> np.ndarray:
    moved = context.copy()
    moved["slot"], moved["order"] = slots, UNSEEN
    return moved


class Stream:
    """Not safe to share between threads."""

    def __init__(self, layout: Layout, stage: Stage, state: State) -> None:
        self.fold, self.scorer = Fold(layout), Scorer(stage.fresh(), Calibrator(len(layout.slots)))
        self.conversions: ConversionModel | None = None
        self.restore(state)

    def peek(self, rows: Rows, events: np.ndarray) -> Prepared[Prediction]:
        """Predict for the pages that PEEK events give. Nothing changes."""
        features, batch = self.fold.peek(rows, events)
        scoring, prediction = self.look(batch, rows)
        return Prepared(features + scoring, prediction)

    def advance(self, rows: Rows, events: np.ndarray) -> Prediction:
        """Fold events, and predict for their pages' rows."""
        return self.follow(self.fold.fold(rows, events))

    def look(self, batch: Batch, rows: Any, slots: np.ndarray | None = None) -> Prepared[Prediction]:
        """What `peek` does after the features."""
        clicks = self.scorer.peek(batch, slots)
        sales = self.conversions.peek(rows) if self.conversions else Prepared([], [])
        return Prepared(clicks.calls + sales.calls, Prediction(clicks.result, *sales.result))

    def follow(self, folded: Folded, slots: np.ndarray | None = None) -> Prediction:
        """What `advance` does after the features."""
        clicks = self.scorer.fold(folded, slots)
        return Prediction(clicks.pclick, *self.conversions.fold(folded)) if self.conversions else clicks

    def reserve(self, rows: Rows, events: np.ndarray, peeking: AbstractContextManager) -> None:
        """Grow now as `advance` would. Other threads may `peek` meanwhile, under this lock."""
        self.fold.reserve(rows, events, peeking)
        self.scorer.calibrator.reserve(len(rows.facts), self.fold.timeline.buffer.span["base"])
        for network in self.scorer.networks:
            network.states.reserve_aside(len(rows.facts), self.fold.timeline.now, peeking)
        if self.conversions:
            self.conversions.open.reserve(len(events) + len(self.fold.timeline.owed))

    def tables(self) -> list[HashTable]:
        """All that `peek` reads."""
        return self.fold.tables() + [network.states for network in self.scorer.networks]

    def forget(self, users: np.ndarray) -> None:
        self.fold.forget(users)
        if self.conversions:
            self.conversions.forget(users)
        for network in self.scorer.networks:
            network.states.forget(users)

    def state(self) -> dict[str, Any]:
        features = self.fold.state()
        state = {"features": features, "scorer": self.scorer.state(features)}
        return state | ({CONVERSIONS: self.conversions.state(0)} if self.conversions else {})

    def restore(self, state: State) -> None:
        self.fold.restore(state["features"])
        self.scorer.restore(state["scorer"])
        if CONVERSIONS in state:
            self.conversions = ConversionModel.of(self.fold.layout, state[CONVERSIONS])
