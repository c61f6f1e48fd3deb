"""Which fields say who is looking, and which what is shown."""

from typing import NamedTuple

import polars as pl

from clickwise.features.feature import Survey
from clickwise.schema.roles import CONTEXT_ROLES, ID_ROLES

MAX_VIEWER_FIELDS, MAX_ITEM_FIELDS, MAX_NUMBERS = 6, 4, 6


class Sides(NamedTuple):
    viewer: tuple[str, ...] = ()  # The user, if any, is the last.
    item: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()  # The ad's own come first.


def sides_of(survey: Survey) -> Sides:
    """A log without `ad` has none."""
    layout = survey.layout
    if "ad" not in layout.fields:
        return Sides()
    categories = (*layout.plain, *layout.multi)
    listed = [field for field in (*categories, *layout.knots) if field not in (*ID_ROLES, *CONTEXT_ROLES)]
    of_ad = [field for field in listed if _follows_ad(survey.sample, field)]
    viewer = [field for field in (*CONTEXT_ROLES, "query", "placement") if field in layout.fields]
    viewer += [field for field in listed if field in categories and field not in of_ad]
    item = [field for field in ("ad", "advertiser", "topic", *of_ad) if field in categories]
    numbers = sorted(layout.knots, key=lambda field: field not in of_ad)
    viewer = viewer[: MAX_VIEWER_FIELDS - 1] + ["user"] * ("user" in layout.fields)
    return Sides(tuple(viewer), tuple(item[:MAX_ITEM_FIELDS]), tuple(numbers[:MAX_NUMBERS]))


def _follows_ad(sample: pl.DataFrame, field: str) -> bool:
    """Whether rows of one ad agree on a field far more than any two rows do."""
    same, again = pl.col(field).eq_missing(pl.col(field).shift()), ~pl.col("ad").is_first_distinct()
    any_two = float((sample[field].value_counts(name="_n")["_n"] / len(sample)).pow(2).sum())
    within = sample.select(same.over("ad").filter(again).mean()).item() or 0
    return bool(within - any_two > 0.8 * (1 - any_two))
