"""The contract of a feature. A subclass declares all of it in one file, and `features/sets.py` lists it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Flag, auto
from typing import ClassVar, NamedTuple, Self

import msgspec
import numpy as np
import polars as pl

from clickwise.events.layout import RowLayout
from clickwise.events.records import Rows
from clickwise.features.config import FeatureConfig
from clickwise.features.train_span import TrainSpan
from clickwise.kernels.jit import inlined
from clickwise.kernels.prepared import Call
from clickwise.kernels.record import Record
from clickwise.kernels.scalar import fixed, u64
from clickwise.state.stores import Stores

Columns = dict[str, int]  # Where each output on offer goes in a row, or -1 if the model does without it.
Signals = dict[str, np.ndarray]  # A value or a record for each step, from one feature to the next.


class Trait(Flag):
    """What training and reports need to know of an output."""

    NONE = 0
    HISTORY = auto()  # It comes from the user's own past.
    DWELL = auto()  # It is 0 where dwell is unknown.
    SCORE = auto()  # A learner's log odds,
    TERM = auto()  # or a term of them.
    NEW = auto()  # Over 0 for an id with little or no history,
    KNOWN = auto()  # or for one with some.
    CODE = auto()  # It names a category, and its order means nothing.


class Output(NamedTuple):
    name: str
    family: str  # Reports and `explain` move a family's outputs together.
    meaning: str = ""
    traits: Trait = Trait.NONE
    includes: str = ""  # Another score, which this one adds its terms to.


class Survey(NamedTuple):
    """What features are designed from. The sample has no labels."""

    layout: RowLayout
    config: FeatureConfig
    rows: int  # Those that the traffic guard has not refused.
    roles: Sequence[str]
    sample: pl.DataFrame
    small: Sequence[str]  # Fields with few values.
    train_span: TrainSpan


class Chunk(NamedTuple):
    """A kernel follows the steps in order. At a SCORE it writes to row `step.scored` of `x`, and changes no state."""

    rows: Rows  # Of their facts, those from `status` on are the timeline's own, and it may be further on.
    steps: np.ndarray  # Step
    x: np.ndarray  # int16 [scored row, column]


Bind = Callable[[Chunk, Signals], Call]  # It gives the call of a kernel, with all its arguments.


class Feature(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    """Its fields are settled from the training log, and saved with the model."""

    INPUTS: ClassVar[tuple[str, ...]] = ()  # The fields without which a log does not get it.
    SIGNALS: ClassVar[tuple[str, ...]] = ()  # What it hands on to later features, besides its outputs.

    outputs: tuple[str, ...] | None = None  # Those that the model uses, in order. By default, all on offer.

    @classmethod
    def design(cls, survey: Survey) -> Iterator[Self]:
        if set(cls.INPUTS) <= set(survey.layout.fields):
            yield cls()

    @property
    def name(self) -> str:
        """Its state is stored under it."""
        return type(self).__name__

    def offers(self) -> Iterable[Output]:
        raise NotImplementedError

    def needs(self) -> tuple[str, ...]:
        """The outputs and signals of earlier features that it reads."""
        return ()

    def stores(self) -> Stores:
        return Stores()

    def start(self, layout: RowLayout, columns: Columns, stores: Stores) -> Bind:
        """What binds its kernel to a chunk. The call may be made again, once other rows are in the same arrays."""
        raise NotImplementedError


def column_records(columns: Columns, subjects: Iterable[str], statistics: type[Record]) -> np.ndarray:
    """For each subject, the column of each `subject.statistic`."""
    places = [tuple(columns[f"{subject}.{name}"] for name in statistics.fields) for subject in subjects]
    return np.array(places, statistics)


@inlined
def write(x: np.ndarray, row: int, column: int, value: float) -> None:
    """Store an output, if the model has a column for it."""
    if column >= 0:
        x[u64(row), u64(column)] = fixed(value)
