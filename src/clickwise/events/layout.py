"""What a model's rows are made of. It is settled once, from the training log, and saved with the model."""

from functools import cached_property

import msgspec
import numpy as np

from clickwise.events.allowances import Limits
from clickwise.events.projection import Projection

NO_POSITION = -1


class RowLayout(msgspec.Struct, frozen=True, dict=True):
    timed: bool
    label_window: float
    # Fields: used whole; with several values; text; and numeric, with the quantiles that rank them.
    plain: tuple[str, ...] = ()
    multi: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    knots: dict[str, tuple[float, ...]] = {}
    # Each (placement, position) that training saw, sorted. The placement "" stands for all others.
    slots: tuple[tuple[str, int], ...] = (("", NO_POSITION),)
    limits: Limits = Limits()
    vectors: dict[str, Projection] = {}  # In the order of `Rows.vectors`.
    examination: tuple[float, ...] = ()  # Of each slot. Without it, a slot's prior is its raw click rate.
    caseless: tuple[str, ...] = ()  # Fields whose values match in any letter case and Unicode form.
    sorts_multi: bool = False  # Whether the order of a field's several values counts for nothing.

    @cached_property
    def split_fields(self) -> tuple[str, ...]:
        return self.multi + self.text

    @cached_property
    def fields(self) -> tuple[str, ...]:
        """The columns of `Rows.ids`. A numeric field's id is its quantile."""
        return (*self.plain, *self.split_fields, *self.knots)

    @cached_property
    def top_slots(self) -> np.ndarray:
        """For each slot, the first of its placement."""
        first = {placement: index for index, (placement, _) in reversed(list(enumerate(self.slots)))}
        return np.array([first[placement] for placement, _ in self.slots])

    @property
    def vector_sizes(self) -> dict[str, int]:
        return {field: projection.size for field, projection in self.vectors.items()}

    @cached_property
    def has_positions(self) -> bool:
        return any(position != NO_POSITION for _, position in self.slots)

    def field_or_none(self, name: str) -> int:
        """Where a field is in `Rows.ids`, or -1."""
        return self.fields.index(name) if name in self.fields else -1
