"""Shards' copies of a store, against plain arithmetic."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clickwise.features.precisions import Precisions
from clickwise.features.running_mean import HALF_LIFE, SUMS, Mean, add_value, alive
from clickwise.kernels.jit import kernel
from clickwise.kernels.scalar import mix, u64
from clickwise.state.stores import Scope
from clickwise.state.sums import Sums
from clickwise.state.table import HashTable, claim

ROUND_SECONDS = 3600


@kernel
def _add_each(table, keys, now):
    for index in range(len(keys)):
        add_value(claim(table, keys[index]), keys[index], now, np.float32(2))


def keys_of(numbers):
    return mix.py_func(np.array(numbers, u64), np.ones(len(numbers), u64))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.lists(st.integers(0, 400), max_size=150), min_size=3, max_size=3), min_size=1, max_size=4))
def test_every_shard_ends_each_round_with_the_decayed_sums_of_all(rounds):
    tables, expected = [HashTable(Mean, Scope.ENTITY, alive, sums=SUMS) for _ in range(3)], np.zeros(401)
    for table in tables:
        table.track()
    for count, shards in enumerate(rounds):
        now, expected = count * ROUND_SECONDS, expected * 0.5 ** (ROUND_SECONDS / HALF_LIFE)
        for table, numbers in zip(tables, shards, strict=True):
            np.add.at(expected, numbers, 1)
            for few in np.array_split(keys_of(numbers), 5):  # So that tables grow within a round.
                _add_each(table.reserve(len(few), now), few, now)
        changes = [table.take_changes(now, 3) for table in tables]
        for table in tables:
            for each in changes:
                table.add_changes(each, now)
    first, *others = (np.sort(table.state(now)["entries"], order="key") for table in tables)
    assert all((other == first).all() for other in others)
    counts = first["count"] * 0.5 ** ((now - first["stamp"]) / HALF_LIFE)
    known = np.flatnonzero(expected)
    assert dict(zip(first["key"], counts, strict=True)) == pytest.approx(
        dict(zip(keys_of(known), expected[known], strict=True)), rel=1e-4
    )
    np.testing.assert_allclose(first["total"], 2 * first["count"], rtol=1e-5)


def test_roots_add_as_squares_and_full_records_are_averaged():
    schema = np.dtype([("z", "f4"), ("root", "f4")])
    sums, places = Sums.of(schema, limit=("root", 10), roots=("root",)), np.arange(2)
    before = np.array([(1, 3), (4, 10)], schema)
    records = np.array([(2, 5), (6, 10)], schema)
    amounts = sums.take(records, places, before, 0, shards=2)
    assert (records == before).all()
    for _ in range(2):
        sums.add(records, places, amounts, 0)
    np.testing.assert_allclose(records.tolist(), [(3, (9 + 2 * 16) ** 0.5), (6, 10)], rtol=1e-6)


def test_a_table_is_read_as_it_was_until_its_new_places_are_ready():
    table, seen = HashTable(Mean, Scope.ENTITY, alive), []
    _add_each(table.reserve(100, 0), keys_of(range(100)), 0)
    old, kept = table.entries, table.entries.copy()

    class Lock:
        def __enter__(self):
            seen.append(table.entries is old and (old == kept).all())

        def __exit__(self, *_):
            seen.append(len(table.entries) > 10_000 and np.count_nonzero(table.entries["key"]) == 100)

    table.reserve_aside(10_000, 0, Lock())
    assert seen == [True, True]


def test_shards_multiply_their_changes_of_a_precision_within_bounds():
    shards = [Precisions([("precision", "f4"), ("squares", "f4")], 3, 30, (1, 100)) for _ in range(2)]
    for shard, moved in zip(shards, ([45, 3, 60], [24, 30, 60]), strict=True):
        shard.track()
        shard.values["precision"], shard.values["squares"] = moved, 2
    changes = [shard.take_changes(0, 2) for shard in shards]
    for shard in shards:
        for each in changes:
            shard.add_changes(each, 0)
        assert shard.values["precision"] == pytest.approx([36, 30 / np.e, 100])
        assert shard.values["squares"].tolist() == [4] * 3


def test_a_table_grows_no_further_than_the_rest_of_a_log_needs():
    sizes = []
    for to_come in (0.25, np.inf):
        table = HashTable(Mean, Scope.ENTITY, alive)
        _add_each(table.reserve(1000, 0), keys_of(range(1000)), 0)
        _add_each(table.reserve(3000, 0, to_come), keys_of(range(1000, 4000)), 0)
        assert np.count_nonzero(table.entries["key"]) == 4000
        sizes.append(len(table.entries))
    assert 4250 / 0.72 < sizes[0] < sizes[1] / 2


def test_each_of_a_vectors_terms_is_held_to_its_own_limit():
    schema, random = np.dtype([("evidence", "f4", 16), ("information", "f4", 16)]), np.random.default_rng(0)
    start, amounts = random.uniform(0, 10, (2, 50, 32)).astype(np.float32)
    records, places = start.copy().view(schema).ravel(), random.permutation(50)
    Sums.of(schema, limit=("information", 10)).add(records, places, amounts, 0)
    expected = start[places] + amounts
    expected *= np.tile(np.minimum(10 / expected[:, 16:], 1), 2)
    np.testing.assert_allclose(records[places].view(np.float32).reshape(50, 32), expected, rtol=1e-6)


def test_fields_that_add_up_must_be_adjacent():
    records = np.zeros(1, [("a", "f4"), ("own", "i4"), ("b", "f4")])
    with pytest.raises(TypeError, match="adjacent: a, b"):
        Sums.of(records.dtype).add(records, np.arange(1), np.ones((1, 2), np.float32), 0)
