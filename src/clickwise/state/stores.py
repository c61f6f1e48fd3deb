"""Where state lives. A store has a schema and a scope, and saving, expiry and deletion follow from those."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import StrEnum
from typing import Any

import numpy as np

from clickwise.errors import UserError
from clickwise.kernels.simd import aligned

State = dict[str, Any]  # Arrays, nested by name.


class Scope(StrEnum):
    """Whom state belongs to."""

    USER = "user"  # It goes when the user is deleted, and can live on the user's shard.
    ENTITY = "entity"  # An ad, a query or a cross.
    GLOBAL = "global"


def conform(stored: np.ndarray, schema: Any) -> np.ndarray:
    """Stored records under today's schema. Fields go by name, and a new one starts as zeros."""
    if stored.dtype == np.dtype(schema):
        return stored.view(schema)  # Numba tells aligned records from others, though NumPy calls them equal.
    records = np.zeros(len(stored), schema)
    if lost := set(stored.dtype.names or ("unnamed values",)) - set(records.dtype.names or ()):
        raise UserError(f"The stored state has {', '.join(sorted(lost))}, which this release cannot hold. Upgrade it.")
    records[list(stored.dtype.names or ())] = stored
    return records


class Store(ABC):
    scope = Scope.GLOBAL

    @abstractmethod
    def state(self, now: int) -> State:
        """A copy of all that has not expired, with the scope."""

    @abstractmethod
    def restore(self, state: State) -> None: ...

    def forget(self, users: np.ndarray) -> None:  # noqa: B027
        """Drop what belongs to these users."""


class Array(Store):
    """A fixed number of global records. `array["name"]` is a field of the first."""

    def __init__(self, schema: Any, size: int = 1, **start: Any) -> None:
        self.values = np.zeros(size, schema)
        for name, value in start.items():
            self[name] = value

    def __getitem__(self, name: str) -> Any:
        return self.values[name].item(0)

    def __setitem__(self, name: str, value: Any) -> None:
        self.values[name] = value

    def state(self, now: int) -> State:
        return {"scope": self.scope, "values": self.values.copy()}

    def restore(self, state: State) -> None:
        self.values[:] = conform(state["values"], self.values.dtype)


class HashedWeights(Store):
    """A learner's weights, at places that hashes pick. They start as zeros, and only the others are stored.

    All features share the places, so `user_places` says which are those of users' own ids.
    """

    scope = Scope.ENTITY

    def __init__(self, schema: Any, bits: int, user_places: Callable[[np.ndarray], np.ndarray] | None = None) -> None:
        self.values, self.user_places = aligned(2**bits, schema), user_places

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


class Stores(dict[str, Any], Store):
    """Stores by name, as one."""

    def state(self, now: int) -> State:
        return {name: store.state(now) for name, store in self.items()}

    def restore(self, state: State) -> None:
        for name, store in self.items():
            store.restore(state[name])

    def forget(self, users: np.ndarray) -> None:
        for store in self.values():
            store.forget(users)
