"""Which features a model has. It is settled once, from the training log, and saved with the model."""

from collections.abc import Sequence
from functools import cached_property

import msgspec
import numpy as np

from clickwise.events.allowances import Limits
from clickwise.kernels.simd import padded

# In the order that the kernels write them.
COUNTER_STATISTICS = (
    *("impressions", "clicks", "ctr", "expected", "coec"),
    *("recent_clicks", "recent_expected", "recent_coec", "garbage", "standing"),
)
DWELL_STATISTICS = ("last_dwell", "quick_back", "satisfaction", "long_dwell")
HISTORY_STATISTICS = (
    *("seen", "seen_lately", "times_seen", "propensity", "times_clicked", "clicked_lately", "last_clicked"),
    *DWELL_STATISTICS,
)
MATCH_STATISTICS = ("of_query", "of_text", "bm25")
# The column where a cascade puts its first model's score.
CASCADE = "earlier_model"
# The one learner that is not FTRL.
EFFECTS = "effects"
NO_POSITION = -1


class Group(msgspec.Struct, frozen=True):
    """LR features from one field or a cross of two. A side is a field, and whether it is taken term by term."""

    sides: tuple[tuple[str, bool], ...]
    family: str

    @property
    def name(self) -> str:
        return "*".join(f"{field}.terms" if by_term else field for field, by_term in self.sides)


class Learner(msgspec.Struct, frozen=True):
    name: str
    groups: tuple[Group, ...]
    bits: int
    # Of FTRL.
    rate: float = 0.1
    beta: float = 1.0
    l1: float = 0.0
    l2: float = 0.0
    memory: float = 100.0


class Layout(msgspec.Struct, frozen=True, dict=True):
    timed: bool
    label_window: float
    # Fields: used whole; with several values; text; and numeric, with the quantiles that rank them.
    plain: tuple[str, ...]
    multi: tuple[str, ...]
    text: tuple[str, ...]
    knots: dict[str, tuple[float, ...]]
    # Each (placement, position) that training saw, sorted. The placement "" stands for all others.
    slots: tuple[tuple[str, int], ...]
    features: tuple[str, ...] = ()
    counters: tuple[tuple[str, ...], ...] = ()
    histories: tuple[tuple[str, tuple[str, ...], float], ...] = ()  # Name, fields, half-life in seconds.
    company: tuple[tuple[str, tuple[str, ...]], ...] = ()  # Feature, and the fields of its key.
    learners: tuple[Learner, ...] = ()
    categories: tuple[tuple[str, str, int], ...] = ()  # Feature, field, hashed value.
    text_lengths: dict[str, float] = {}
    term_rarity: bytes = b"\0"  # Inverse document frequency in sixteenths, by a term's low bits.
    # Inputs to embeddings: whole fields, and so many terms of others.
    token_fields: tuple[str, ...] = ()
    token_terms: dict[str, int] = {}
    limits: Limits = Limits()

    @cached_property
    def split_fields(self) -> tuple[str, ...]:
        return self.multi + self.text

    @cached_property
    def fields(self) -> tuple[str, ...]:
        """The columns of `Rows.ids`. A numeric field's id is its quantile."""
        return (*self.plain, *self.split_fields, *self.knots)

    @cached_property
    def width(self) -> int:
        return padded(len(self.features))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.features)}

    @cached_property
    def top_slots(self) -> np.ndarray:
        """For each slot, the first of its placement."""
        first = {placement: index for index, (placement, _) in reversed(list(enumerate(self.slots)))}
        return np.array([first[placement] for placement, _ in self.slots])

    @property
    def has_positions(self) -> bool:
        return any(position != NO_POSITION for _, position in self.slots)

    @cached_property
    def learner_features(self) -> dict[str, str]:
        """Each learner's score and the parts of it, with that learner. A user's column may have a learner's name."""
        names = {f"{each.name}.{group.family}": each.name for each in self.learners for group in each.groups}
        names |= {each.name: each.name for each in self.learners}
        return {name: names[name] for name in self.features if name in names}

    @property
    def dwell_columns(self) -> list[int]:
        grid = self.column_grid([name for name, _, _ in self.histories], DWELL_STATISTICS)
        return grid[grid >= 0].tolist()

    def column(self, feature: str) -> int:
        """Where a feature is in a row, or -1."""
        return self._places.get(feature, -1)

    def column_grid(self, subjects: Sequence[str], statistics: Sequence[str]) -> np.ndarray:
        columns = [self.column(f"{subject}.{statistic}") for subject in subjects for statistic in statistics]
        return np.array(columns, np.int32).reshape(len(subjects), len(statistics))
