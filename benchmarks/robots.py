"""How far a robot moves the scores that other users get, on simulated sites of two sizes."""

import argparse

from tests.training.robots import ANONYMOUS, NAMED, Site

WAYS = ("live", "update", "train")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows-a-day", type=int, nargs="+", default=[20_000, 200_000])
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--rank", type=int, default=10, help="how many ads are busier than the target")
    options = parser.parse_args()
    for size in options.rows_a_day:
        site = Site(size, days=8 if size < 100_000 else 4, rank=options.rank)
        print(f"\nThe target has {site.past['ad'].eq(site.ad).sum():,} impressions in the training log.")
        print(f"\n| {size:,} rows a day: its ad, other ads |", " | ".join(options.ways), "|")
        print("|---" * (len(options.ways) + 1) + "|")
        for kind, robots in (("Named", NAMED), ("Anonymous", ANONYMOUS)):
            for name, robot in robots.items():
                moves = ("{:.3f}, {:.3f}".format(*site.moves(site.visits(**robot), how)) for how in options.ways)
                print(f"| {kind}: {name} |", " | ".join(moves), "|", flush=True)


if __name__ == "__main__":
    main()
