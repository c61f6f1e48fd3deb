import numpy as np
import pytest

from clickwise.io.label_join import Arrival, Arrivals, LabelJoin
from clickwise.schema.events import CLICK, PAGE


def clicked_rows(window, *arrivals):
    """Each arrival is a kind, a time and a key, and is joined in a batch of its own."""
    label_join, rows = LabelJoin(window), []
    for kind, time, key in arrivals:
        keys = np.array([key] * (kind == PAGE), np.uint64)
        records = np.array([(kind, time, 0 if kind == PAGE else key, 1)], Arrival)
        events, _ = label_join.join(Arrivals(records, keys, np.ones(len(keys), np.float32)))
        rows += events["row"][events["kind"] == CLICK].tolist()
    return rows


@pytest.mark.parametrize(("delay", "rows"), [(100, [0]), (101, [])])
def test_a_row_and_an_outcome_wait_for_each_other_as_long_as_the_window(delay, rows):
    assert clicked_rows(100, (PAGE, 5, 7), (CLICK, 5 + delay, 7)) == rows
    assert clicked_rows(100, (CLICK, 5, 7), (PAGE, 5 + delay, 7)) == rows


def test_an_outcome_goes_once_to_the_last_showing_of_its_key():
    shown = [(PAGE, 1, 7), (PAGE, 2, 7), (PAGE, 2, 7), (PAGE, 3, 9)]
    assert clicked_rows(100, *shown, (CLICK, 4, 7), (CLICK, 5, 7), (PAGE, 6, 7), (CLICK, 7, 7)) == [1, 4]
