"""Work that is set up once and run often. For a request's few rows, setting up takes as long as the kernels do."""

from collections.abc import Callable
from typing import Any, NamedTuple

Call = Callable[[], Any]


class Prepared[T](NamedTuple):
    """Each run fills the same `result`, from the inputs and the state as they then are.

    The calls hold a table's present places, so they are good only until it grows.
    """

    calls: list[Call]
    result: T

    def run(self) -> T:
        for call in self.calls:
            call()
        return self.result
