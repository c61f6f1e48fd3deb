"""The tables of a state that belong to users. Each shard has a part of them, and a model keeps those parts apart."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clickwise.state.stores import Scope, State
from clickwise.state.table import parts_of, shard_of

Tables = dict[str, State]  # By their path in a state.


def _changed(nest: Any, change: Callable[[str, State], list[State]], path: str = "") -> Any:
    """A copy of the nest, where each user table has the parts that `change` gives."""
    if isinstance(nest, list):
        return [_changed(inner, change, f"{path}/{index}") for index, inner in enumerate(nest)]
    if not isinstance(nest, dict):
        return nest
    if nest.get("scope") == Scope.USER:
        parts = change(path, nest)
        return {"scope": Scope.USER} | (parts[0] if len(parts) == 1 else {"parts": parts})
    return {name: _changed(inner, change, f"{path}/{name}") for name, inner in nest.items()}


def without_users(state: State) -> tuple[State, list[Tables]]:
    """The rest of a state, and each part of its user tables."""
    parts: dict[int, Tables] = {}

    def take(path: str, table: State) -> list[State]:
        for index, part in enumerate(parts_of(table)):
            parts.setdefault(index, {})[path] = part
        return []

    return _changed(state, take), list(parts.values())


def with_users(rest: State, parts: Sequence[Tables]) -> State:
    return _changed(rest, lambda path, _: [tables[path] for tables in parts])


def with_users_of(state: State, rank: int, shards: int) -> State:
    """With only one shard's users."""

    def own(part: State) -> State:
        kept = np.flatnonzero(shard_of(part["entries"]["key"], shards) == rank)
        return {name: part[name].take(kept, axis=0) for name in ("entries", "payload")}

    return _changed(state, lambda _, table: list(map(own, parts_of(table))))
