"""The clicks whose sale may yet come, in the order of their coming."""

import numpy as np

from clickwise.kernels.record import Record, f4, i8, u8, whole
from clickwise.state.stores import Array, State, Store, conform


class OpenClick(Record):
    key: u8
    user: u8
    ad: u8
    time: i8
    clicks: f4  # Over 1 in a merged row,
    unsold: f4  # and those of them that have no sale yet.
    weight: f4
    share: f4  # Of its sales, those that were due when it was last learned from.


class Ends(Record):
    end: i8
    inherited: i8  # The clicks before this one came with the model.


class OpenClicks(Store):
    """`cursors` count from the first that is held. A row of `places` and of `values` has a click's inputs."""

    def __init__(self, inputs: int, cursors: np.ndarray, user_input: int) -> None:
        self.ends, self._cursors, self._user_input = Array(Ends), cursors, user_input
        self.records, self.places = np.zeros(0, OpenClick), np.zeros((0, inputs), np.uint32)
        self.values = np.zeros((0, inputs), np.int8)

    @property
    def held(self) -> np.ndarray:
        return self.records[: self.ends["end"]]

    def reserve(self, room: int) -> None:
        if self.ends["end"] + room > len(self.records):
            self._move(room + 1024 + self.ends["end"] // 2)

    def _move(self, room: int) -> None:
        """Drop those that have passed their last checkpoint."""
        first, end = int(self._cursors[-1]), self.ends["end"]
        for name in ("records", "places", "values"):
            old = getattr(self, name)
            setattr(self, name, new := np.zeros((end - first + room, *old.shape[1:]), old.dtype))
            whole(new)[: end - first] = whole(old)[first:end]
        self._cursors -= first
        self.ends["end"], self.ends["inherited"] = end - first, max(self.ends["inherited"] - first, 0)

    def forget(self, users: np.ndarray) -> None:
        theirs = np.flatnonzero(np.isin(self.held["user"], users))
        self.records["user"][theirs] = 0
        if self._user_input >= 0:
            self.places[theirs, self._user_input] = self.values[theirs, self._user_input] = 0

    def state(self, now: int) -> State:
        """It moves the cursors, so it comes before their own state is taken."""
        self._move(0)
        return {
            "ends": self.ends.state(now),
            "records": self.records.copy(),
            "places": self.places.copy(),
            "values": self.values.copy(),
        }

    def restore(self, state: State) -> None:
        self.ends.restore(state["ends"])
        self.records = conform(state["records"], OpenClick).copy()
        self.places, self.values = state["places"].copy(), state["values"].copy()
