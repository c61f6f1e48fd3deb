"""The contract that every model keeps, and that the ensembles build on."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from clickwise.events.records import Batch
from clickwise.kernels.prepared import Prepared

Packed = dict[str, Any]  # JSON values and arrays, nested.
# Log odds stay within this, so that every probability is strictly between 0 and 1.
MAX_LOGIT = 16
# The columns of an array of labels.
CLICKS, IMPRESSIONS = range(2)


class Scores(NamedTuple):
    quality: np.ndarray  # float32 log odds that position has not touched; what a later model may take as a feature
    logit: np.ndarray  # float32 log odds of a click in the row's slot


def blank_scores(count: int) -> Scores:
    return Scores(np.empty(count, np.float32), np.empty(count, np.float32))


class Stage(ABC):
    """Fixed weights that turn features into scores. Only a recurrent network has state besides."""

    kinds: ClassVar[dict[str, type[Stage]]] = {}
    stored: ClassVar[tuple[str, ...]] = ()
    parts: tuple[Stage, ...] = ()

    def __init_subclass__(cls) -> None:
        Stage.kinds[cls.__name__] = cls

    @abstractmethod
    def prepare(self, batch: Batch, advance: bool) -> Prepared[Scores]:
        """With `advance`, the rows move the recurrent state on. Otherwise each page starts from the state as it is."""

    def score(self, batch: Batch, advance: bool) -> Scores:
        return self.prepare(batch, advance).run()

    def arguments(self) -> Packed:
        """What the constructor takes after the parts. It keeps each under the same name."""
        return {name: getattr(self, name) for name in self.stored}

    def pack(self) -> Packed:
        return {"kind": type(self).__name__, "parts": [part.pack() for part in self.parts]} | self.arguments()

    def fresh(self) -> Self:
        """The same weights, with no state."""
        return type(self)(*(part.fresh() for part in self.parts), **self.arguments())

    def walk(self) -> Iterator[Stage]:
        yield self
        for part in self.parts:
            yield from part.walk()


def unpack(packed: Packed) -> Stage:
    arguments = {name: value for name, value in packed.items() if name not in ("kind", "parts")}
    return Stage.kinds[packed["kind"]](*map(unpack, packed["parts"]), **arguments)
