from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from clickwise.retrieval.owners import owner_keys
from clickwise.retrieval.ranking import ADS_PER_TURN, Offers, ranked

ROW = st.tuples(st.integers(0, 20), st.sampled_from([0.0, 0.5, 1.0, 2.0]), st.integers(0, 2), st.floats(0, 2))


@given(st.lists(ROW, max_size=60))
def test_ranking_equals_a_plain_reference(rows):
    ads, bids, kinds, relevance = ([row[at] for row in rows] for at in range(4))
    advertisers = [["", "v", "w"][ad % 3] for ad in ads]
    best, seen = {}, Counter()
    for at in sorted(range(len(rows)), key=lambda at: (-bids[at], kinds[at])):
        if relevance[at] >= 0.3:
            best.setdefault(ads[at], at)

    def turn(at):
        seen[advertisers[at]] += bool(advertisers[at])
        return max(seen[advertisers[at]] - 1, 0) // ADS_PER_TURN

    expected = sorted(sorted(best.values(), key=lambda at: (-bids[at] * relevance[at], at)), key=turn)
    owners = np.column_stack([owner_keys(*each) for each in enumerate([list(map(str, ads)), advertisers, advertisers])])
    offers, numbers = Offers(np.array(bids), np.array(kinds, np.int8), owners), np.arange(len(rows), dtype=np.int32)
    assert ranked(offers, numbers, np.array(relevance), 0.3).tolist() == expected
