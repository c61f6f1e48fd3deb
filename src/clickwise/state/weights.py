"""The weights of an online learner, in a table of a fixed size."""

from collections.abc import Callable
from typing import Any

import numpy as np

from clickwise.kernels.simd import aligned
from clickwise.state.notes import NO_NOTES, notes_on, take_notes
from clickwise.state.stores import Scope, State, Store, conform
from clickwise.state.sums import Changes, Sums


class HashedWeights(Store):
    """A learner's weights, at places that hashes pick. They start as zeros, and only the others are stored.

    All features share the places, so `user_places` says which are those of users' own ids.
    """

    scope = Scope.ENTITY

    def __init__(
        self, schema: Any, bits: int, sums: Sums, user_places: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> None:
        self.values, self.sums, self.user_places = aligned(2**bits, schema), sums, user_places
        self.floats, self.notes = self.values.view(np.float32), NO_NOTES

    def forget(self, users: np.ndarray) -> None:
        if self.user_places:
            self.values[self.user_places(users)] = 0

    def state(self, now: int) -> State:
        words = self.values.view(np.uint64).reshape(len(self.values), -1)
        places = np.flatnonzero(words if words.shape[1] == 1 else words.any(axis=1))
        return {"scope": self.scope, "places": places.astype(np.uint32), "weights": self.values.take(places)}

    def restore(self, state: State) -> None:
        self.values = aligned(len(self.values), self.values.dtype)
        self.values.put(state["places"], conform(state["weights"], self.values.dtype))
        self.floats, self.notes = self.values.view(np.float32), NO_NOTES

    def track(self) -> None:
        self.notes = notes_on(self.values)

    def take_changes(self, now: int, shards: int) -> Changes:
        places, before = take_notes(self.notes, self.values.dtype)
        return Changes(places, self.sums.take(self.values, places, before, now, shards))

    def add_changes(self, changes: Changes, now: int) -> None:
        self.sums.add(self.values, *changes, now)
