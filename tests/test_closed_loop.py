"""The benchmarks' closed loop drives the server's online model directly, so a change to that must not break it."""

from msgspec.structs import replace

from benchmarks import closed_loop
from benchmarks.click_models import Bids, Clickwise
from clickwise.simulate import Live


def test_clickwise_takes_over_a_small_world_and_earns_more_than_bids_alone():
    live, old = Live(replace(closed_loop.WORLD, users=300, days=4)), closed_loop.Auction(Bids(0))
    for _ in range(3):
        live.play_day(old)
    ours, theirs = (closed_loop.take_over(live, old, model(0)) for model in (Clickwise, Bids))
    assert ours["clicks"].dot(ours["bid"]) > theirs["clicks"].dot(theirs["bid"])
