"""Where state lives. A store has a schema and a scope, and saving, expiry and deletion follow from those."""

from abc import ABC, abstractmethod
from enum import StrEnum
from typing import Any

import numpy as np

from clickwise.errors import UserError
from clickwise.state.sums import Changes, Sums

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

    def track(self) -> None:  # noqa: B027
        """From now on, keep note of what changes, if shards are to pool it."""

    def take_changes(self, now: int, shards: int) -> Any:  # noqa: B027
        """Undo the changes since the last call, and give them: all shards' are then added, in one order."""

    def add_changes(self, changes: Any, now: int) -> None:  # noqa: B027
        pass


class Array(Store):
    """A fixed number of global records. `array["name"]` is a field of the first."""

    def __init__(self, schema: Any, size: int = 1, sums: Sums | None = None, **start: Any) -> None:
        self.values, self.sums = np.zeros(size, schema), sums or Sums.of(schema)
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

    def track(self) -> None:
        self._before = self.values.copy()

    def take_changes(self, now: int, shards: int) -> Changes | None:
        if not self.sums.half_lives:
            return None
        places = np.arange(len(self.values))
        return Changes(places, self.sums.take(self.values, places, self._before, now, shards))

    def add_changes(self, changes: Changes, now: int) -> None:
        self.sums.add(self.values, *changes, now)
        self.track()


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

    def track(self) -> None:
        for store in self.values():
            store.track()

    def take_changes(self, now: int, shards: int) -> dict[str, Any]:
        return {name: changes for name, store in self.items() if (changes := store.take_changes(now, shards))}

    def add_changes(self, changes: dict[str, Any], now: int) -> None:
        for name, own in changes.items():
            self[name].add_changes(own, now)
