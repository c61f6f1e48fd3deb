"""The fold: all the features of a layout, following one timeline. Training, prediction and serving share it."""

from functools import partial
from typing import Any

import numpy as np

from clickwise.events.encoder import Encoder
from clickwise.events.guard import Guard
from clickwise.events.records import KEY_FIELDS, SCORE, Batch, Event, Folded, Rows
from clickwise.events.timeline import Timeline
from clickwise.features.bayesian_lr import Effects
from clickwise.features.content import Content
from clickwise.features.counters import Counters
from clickwise.features.ftrl import Ftrl
from clickwise.features.history import History
from clickwise.features.layout import EFFECTS, Layout
from clickwise.kernels.jit import kernel
from clickwise.kernels.scalar import mix, u64
from clickwise.kernels.threads import together

State = dict[str, Any]  # Arrays, nested by name.
# Fewer steps than this are not worth waking another thread for.
PARALLEL_STEPS = 4096


@kernel
def _identify(
    key_fields: Any, sources: Any, ids: Any, spans: Any, terms: Any, steps: Any, keys: Any, tokens: Any
) -> None:
    """Copy out each scored row's sequence keys and tokens. A source is a field, and which term or -1 for the id."""
    for index in range(len(steps)):
        if steps[index].kind == SCORE:
            row, out = steps[index].row, steps[index].scored
            for key in range(len(key_fields)):
                keys[out, key] = ids[row, key_fields[key]] if key_fields[key] >= 0 else u64(0)
            for token in range(len(sources)):
                field, term, value = sources[token, 0], sources[token, 1], u64(0)
                if term < 0:
                    value = ids[row, field]
                elif spans[row, field, 0] + term < spans[row, field, 1]:
                    value = u64(terms[spans[row, field, 0] + term])
                tokens[out, token] = mix(2 * field + (term < 0), value) >> u64(32) if value != u64(0) else u64(0)


def keyed_parts(layout: Layout) -> dict[str, Counters | History]:
    parts: dict[str, Counters | History] = {}
    # A user and an ad may have the same id, so what users own has tables of its own.
    for name, of_users in (("counters", False), ("user_counters", True)):
        if keys := [key for key in layout.counters if (key[0] == "user") == of_users]:
            parts[name] = Counters(layout, keys)
    return parts | ({"history": History(layout)} if layout.histories else {})


class Fold:
    """`peek` scores pages and changes nothing; `fold` takes events of any number, and carries its state on."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.encoder = Encoder(layout)
        self.timeline = Timeline(self.encoder.no_rows(), len(layout.slots), layout.label_window, Guard(layout))
        self.content = Content(layout)
        self.parts: dict[str, Counters | History | Ftrl | Effects] = {
            learner.name: (Effects if learner.name == EFFECTS else Ftrl)(layout, learner) for learner in layout.learners
        }
        self.parts |= keyed_parts(layout)
        # Clicks and dwells that the last log knew of, and that had not happened by its last page.
        self.owed = np.empty(0, Event)
        fields = layout.fields
        self.key_fields = np.array([fields.index(f) if f in fields else -1 for f in KEY_FIELDS], np.int32)
        sources = [(fields.index(field), -1) for field in layout.token_fields]
        sources += [
            (layout.split_fields.index(f), term) for f, most in layout.token_terms.items() for term in range(most)
        ]
        self.token_sources = np.array(sources, np.int32).reshape(-1, 2)

    def peek(self, rows: Rows, events: np.ndarray) -> Batch:
        """The features of `rows`, whose pages the PEEK events give."""
        return self._features(rows, *self.timeline.peek(rows, events))

    def fold(self, rows: Rows, events: np.ndarray) -> Folded:
        """Take events in the order given. `rows` are those of their pages, and continue the stream's numbering."""
        steps, shown = self.timeline.fold(rows, self._with_owed(events))
        if len(steps):
            for part in self.parts.values():
                part.reserve(steps)
        return Folded(self._features(self.timeline.held, steps, shown), steps, self.timeline.read("base"))

    def forget(self, users: np.ndarray) -> None:
        """Drop what is known of these users. Their open rows are learned as anonymous."""
        if "user" in self.layout.fields:
            for part in (*self.parts.values(), self.timeline.guard):
                part.forget(users)
            held = self.timeline.held.ids[: self.timeline.size, self.layout.fields.index("user")]
            held[np.isin(held, users)] = 0

    def state(self) -> State:
        """A copy of all that the fold knows."""
        parts = together([partial(part.state, self.timeline.now) for part in self.parts.values()])
        return dict(zip(self.parts, parts, strict=True)) | {"timeline": self.timeline.state(), "owed": self.owed}

    def restore(self, state: State) -> None:
        self.timeline.restore(state["timeline"])
        together([partial(part.restore, state[name]) for name, part in self.parts.items()])
        self.owed = state["owed"].view(Event)

    def _with_owed(self, events: np.ndarray) -> np.ndarray:
        """Put each owed event just after the first event that passes its time, as a window's closing is."""
        if not len(self.owed):
            return events
        passing = np.searchsorted(np.maximum.accumulate(events["time"]), self.owed["time"], side="right")
        due = np.count_nonzero(passing < len(events))
        events, self.owed = np.insert(events, passing[:due] + 1, self.owed[:due]), self.owed[due:]
        return events

    def _features(self, rows: Rows, steps: np.ndarray, shown: np.ndarray) -> Batch:
        count = len(shown)
        x = np.zeros((count, self.layout.width), np.int16)
        keys, tokens = np.empty((count, len(KEY_FIELDS)), u64), np.empty((count, len(self.token_sources)), np.uint32)
        if len(steps) < PARALLEL_STEPS:
            for part in self.parts.values():
                part.run(rows, steps, x)
        else:  # Each part has columns of its own.
            together([partial(part.run, rows, steps, x) for part in self.parts.values()])
        self.content.run(rows, steps, x)
        _identify(self.key_fields, self.token_sources, rows.ids, rows.spans, rows.terms, steps, keys, tokens)
        return Batch(x, shown, keys, tokens)
