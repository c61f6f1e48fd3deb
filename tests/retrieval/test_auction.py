from collections import Counter
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickwise.auction.gsp import run_auction
from clickwise.schema.roles import SIDEBAR

MICRO = 1e-6
SLOTS = [1, 2, SIDEBAR + 1, SIDEBAR + 2]
bids = st.sampled_from([0.0, 0.1, 0.5, 1.0, 2.0]) | st.floats(0.001, 50)
pclicks = st.sampled_from([0.0, 0.05, 0.1, 0.2]) | st.floats(0.001, 1)
candidate = st.tuples(st.sampled_from("abcdefghij"), st.sampled_from(["v", "w", "x", "y", None]), bids, pclicks)
distinct_candidates = st.lists(candidate, max_size=8, unique_by=lambda row: row[0])
rules = st.fixed_dictionaries(
    {
        "slots": st.lists(st.sampled_from(SLOTS), unique=True),
        "threshold": st.sampled_from([0.0, 0.01, 0.1]),
        "reserve": st.sampled_from([0.0, 0.1, 0.5]),
        "one_per_advertiser": st.booleans(),
    }
)


def run(candidates, **options):
    return run_auction(*([row[field] for row in candidates] for field in range(4)), **options)


def page(candidates, **options):
    outcome = run(candidates, **options)
    return [(candidates[at], *rest) for at, *rest in zip(*outcome[:3], strict=True)]


def rebid(candidates, winner, bid, one_per_advertiser):
    """The same market with one bid changed. An advertiser does not bid against itself."""
    is_own = lambda row: row == winner or (one_per_advertiser and winner[1] and row[1] == winner[1])  # noqa: E731
    return [(*winner[:2], bid, winner[3]), *(row for row in candidates if not is_own(row))]


def test_a_worked_example():
    candidates = [
        ("a", "v", 2.0, 0.10),
        ("b", "v", 3.0, 0.05),
        ("c", "w", 1.0, 0.12),
        ("d", "x", 0.2, 0.50),
        ("e", "y", 1.0, 0.03),
        ("f", "z", 1.0, 0.01),
        ("c", "w", 0.9, 0.12),
    ]
    outcome = run(candidates, slots=[SIDEBAR + 1, 1, 2], threshold=0.02, reserve=0.3, explain=True)
    assert outcome[:3] == ([0, 2, 4], [1, 2, SIDEBAR + 1], [1.2, 0.3, 0.666667])
    assert outcome.reasons == [
        "placed at ML-1: bid x pClick is 0.2, rank 1; pays the least that keeps it ahead of ad c",
        "one ad per advertiser: ad a ranks higher",
        "placed at ML-2: bid x pClick is 0.12, rank 2; pays the reserve",
        "below reserve: its bid of 0.2 is under 0.3",
        "placed at SB-1: bid x pClick is 0.03, rank 3; pays the least that clears the threshold",
        "below threshold: bid x pClick is 0.01, under 0.02",
        "repeated: the same ad is a candidate with a score at least as high",
    ]
    assert run(candidates, slots=[1], explain=True).reasons[4] == "no slot left: bid x pClick is 0.03"


@given(distinct_candidates, rules)
def test_allocation_equals_a_plain_reference(candidates, rules):
    expected = []
    for row in sorted(candidates, key=lambda row: (-row[2] * row[3], row[0])):
        has_sibling = rules["one_per_advertiser"] and row[1] and row[1] in [other[1] for other in expected]
        if row[2] * row[3] >= rules["threshold"] and row[2] >= rules["reserve"] and not has_sibling:
            expected.append(row)
    assert [slot[:2] for slot in page(candidates, **rules)] == list(zip(expected, sorted(rules["slots"]), strict=False))


@given(distinct_candidates, rules, st.booleans())
def test_the_price_is_the_least_that_keeps_the_place(candidates, rules, shuffled):
    def place(winner, bid):
        rivals = rebid(candidates, winner, bid, rules["one_per_advertiser"])
        found = [position for row, position, _ in page(rivals, **rules) if row[0] == winner[0]]
        return bool(found) if shuffled else found

    for winner, _, price in page(candidates, **rules, shuffle=Random(0) if shuffled else None):
        assert rules["reserve"] <= price <= winner[2] and price == round(price, 6)
        if winner[3] and price + MICRO < winner[2]:
            assert place(winner, price + MICRO / 100) == place(winner, winner[2])
        if price > MICRO:
            assert place(winner, price - 1.01 * MICRO) != place(winner, winner[2])


@given(st.lists(candidate, max_size=8), rules, st.booleans(), st.randoms())
def test_the_order_of_candidates_changes_nothing(candidates, rules, shuffled, random):
    pages = [
        page(rows, **rules, shuffle=Random(1) if shuffled else None, explain=explain)
        for rows, explain in ((candidates, False), (random.sample(candidates, len(candidates)), True))
    ]
    assert pages[0] == pages[1]
    assert len({row[0] for row, _, _ in pages[0]}) == len(pages[0])


def test_a_shuffle_is_uniform_over_the_same_winners():
    candidates, random = [(ad, ad, bid, 0.1) for ad, bid in zip("abcd", (4, 3, 2, 1), strict=True)], Random(0)
    outcomes = [run(candidates, slots=[1, 2, 3], shuffle=random) for _ in range(1200)]
    orders = Counter(tuple(outcome.winners) for outcome in outcomes)
    assert len(orders) == 6 and min(orders.values()) > 160 and {*map(frozenset, orders)} == {frozenset({0, 1, 2})}
    assert {price for outcome in outcomes for price in outcome.prices} == {1.0}


@pytest.mark.parametrize(("bid", "price"), [(0.3, 0.3), (1.1, 1.1), (0.1234567, 0.123456), (1e303, 1e303)])
def test_a_tie_pays_its_bid_and_no_more(bid, price):
    assert run([("a", "v", bid, 0.07), ("b", "w", bid, 0.07)], slots=[1]).prices == [price]
