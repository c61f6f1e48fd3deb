from array import array

from hypothesis import given
from hypothesis import strategies as st

from clickwise.kernels.heap import sort_distinct
from clickwise.kernels.jit import kernel


@kernel
def _sort(values):
    return sort_distinct(values)


@given(st.lists(st.integers(0, 9) | st.integers(0, 2**64 - 1), max_size=70))
def test_sorting_equals_that_of_python(values):
    sorted_in_place = array("Q", values)
    count = _sort(sorted_in_place)
    assert sorted_in_place[:count].tolist() == sorted(set(values))
