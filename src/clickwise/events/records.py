"""The records that pass between the parts of the fold."""

from typing import NamedTuple

import numpy as np

from clickwise.kernels.record import Record, f4, i2, i4, i8, u1, u4, u8
from clickwise.schema.events import CLICK as CLICK
from clickwise.schema.events import DWELL as DWELL
from clickwise.schema.events import PAGE as PAGE
from clickwise.schema.events import PEEK as PEEK
from clickwise.schema.events import Event as Event

# Kinds of step.
SCORE, SHOW, CLICKED, RETURNED, LEARN = range(5)
# How the recurrent state passes through a row: in turn, as the mean over the page, or not at all.
IN_TURN, SIDE_BY_SIDE, UNSEEN = range(3)
# A row's status.
OPEN, SUSPECT, LEARNED, SKIPPED = range(4)
KEY_FIELDS = ("user", "ad", "query", "advertiser")


class Step(Record):
    """What the timeline tells the features to do about one row."""

    kind: i2
    slot: i2  # The top slot for SCORE, so that no feature depends on the row's position.
    row: i4
    scored: i4  # How many rows of this batch were scored before the step.
    now: i4  # The clock, in seconds.
    prior: f4  # The slot's usual click rate.
    overall: f4  # That of all slots.
    examination: f4  # The prior over that of the top slot, and 1 at most.
    impressions: f4  # 0 in a LEARN that corrects an earlier one, and negative in one that undoes it.
    clicks: f4
    dwell: f4
    credit: f4  # Of a CLICKED row, so far.


class Context(Record):
    """What the models need to know of a scored row, besides its features."""

    page: i8  # The page's first row.
    now: i4
    slot: i2
    order: i2


class Facts(Record):
    """Of one row: from the log or the request, and from `status` on as the timeline keeps them."""

    page: u8  # The hash of the page's id, or 0.
    time: i8
    impressions: f4
    weight: f4
    slot: i2
    top_slot: i2
    positioned: u1
    randomized: u1
    status: u1
    returned: u1
    clock: i8
    due: i8
    prior: f4
    clicks: f4
    credit: f4  # The share of its weight that the traffic guard leaves it.
    earlier: u4  # The last row of the same user and ad that was learned before it.


class Rows(NamedTuple):
    """Impressions as the kernels read them."""

    facts: np.ndarray  # Facts
    ids: np.ndarray  # uint64 [row, field]: 0 is missing
    numbers: np.ndarray  # float32 [row, numeric field]: the value's rank from 0 to 1, or NaN
    spans: np.ndarray  # int32 [row, split field, 2]: where the field's terms start and stop
    terms: np.ndarray  # uint32
    vectors: np.ndarray  # float32 [row, component]: of each vector field in turn, and zeros where it is missing


class Batch(NamedTuple):
    """Scored rows, as the models read them."""

    x: np.ndarray  # int16 [row, feature]
    context: np.ndarray  # Context
    keys: np.ndarray  # uint64 [row, one of KEY_FIELDS]
    tokens: np.ndarray  # uint32 [row, token]: hashed ids and terms for embeddings; 0 is none

    def take(self, rows: np.ndarray) -> Batch:
        return Batch(*(part.take(rows, axis=0) for part in self))


class Folded(NamedTuple):
    """What the fold makes of a run of events."""

    batch: Batch
    steps: np.ndarray  # Step; rows count from `base`
    base: int  # No earlier row of the stream will be heard of again.
    rows: Rows | None = None  # Those that the steps speak of.
