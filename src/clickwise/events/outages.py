"""While clicks are not getting through, the learners pause, so that they do not learn that nobody clicks."""

import numpy as np

from clickwise.events.clock import Clock
from clickwise.events.records import OPEN, SKIPPED, SUSPECT
from clickwise.events.row_buffer import Span
from clickwise.kernels.jit import routine
from clickwise.kernels.record import Record, f8, i8

# So many clicks that were expected and did not come mean an outage.
OUTAGE_CLICKS = 40


class Outage(Record):
    quiet_from: i8  # The stream's first row since the last click.
    missing_clicks: f8
    skipped: i8  # Rows that were never learned.
    paused: i8


@routine
def hear_click(outage: Outage, clock: Clock, span: Span, facts: np.ndarray) -> None:
    """If this click ends an outage, hold the outage's rows for a window, since a backlog may follow."""
    first, end = max(outage.quiet_from, span.closed) - span.base, span.end - span.base
    was_out = outage.missing_clicks > OUTAGE_CLICKS and first < end
    if was_out and clock.elapsed - facts[first].clock > clock.label_window // 2:
        for row in range(first, end):
            facts[row].status, facts[row].due = SUSPECT, clock.elapsed + clock.label_window
    outage.quiet_from, outage.missing_clicks = span.end, 0


@routine
def judge_outage(facts: np.ndarray, first: int, end: int) -> None:
    """Learn the rows of an outage only if its clicks were delivered after all."""
    stop, clicks, expected = first, 0.0, 0.0
    while stop < end and facts[stop].status == SUSPECT and facts[stop].due == facts[first].due:
        weight = facts[stop].weight * facts[stop].credit
        clicks += facts[stop].clicks * weight
        expected += facts[stop].prior * facts[stop].impressions * weight
        stop += 1
    for row in range(first, stop):
        facts[row].status = OPEN if 2 * clicks > expected else SKIPPED
