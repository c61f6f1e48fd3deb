"""The online measures of Ling et al. (2017), by experiment: clicks, revenue and conversions for each page."""

import math

import msgspec
import numpy as np
import polars as pl

from clickwise.evaluation.resampling import Estimate, Resampler
from clickwise.evaluation.scored import Scored
from clickwise.evaluation.sections import Cell, Chart, Section, Series, Table, show

MAX_EXPERIMENTS, MAX_CHARTED = 50, 12
# Each measure's sum, title, and the fields of `Arm` for its level and its lift.
MEASURES = {
    "clicks": ("Clicks per page", "click_yield", "click_yield_lift"),
    "revenue": ("Revenue per page", "revenue_per_page", "revenue_lift"),
    "conversions": ("Conversions per page", "conversions_per_page", "conversion_lift"),
    "value": ("Conversion value per page", "value_per_page", "value_lift"),
}
SPLIT_LEVEL = 0.001
# A lift is found four times in five once it is so many times its interval's half-width. Smaller ones are not sought.
POWER, LEAST_LIFT = 1.43, 0.01


class Arm(msgspec.Struct, frozen=True):
    """One experiment. Lifts are relative to the control: 0.02 is 2% more."""

    control: bool
    pages: float
    unpriced_clicks: float
    click_yield: Estimate
    click_yield_lift: Estimate
    revenue_per_page: Estimate
    revenue_lift: Estimate
    conversions_per_page: Estimate
    conversion_lift: Estimate
    value_per_page: Estimate
    value_lift: Estimate
    # By lift: how many times this traffic would settle it, or 0 if it is settled.
    traffic_needed: dict[str, float | None]


class Split(msgspec.Struct, frozen=True):
    """The challenger's share of the users, where a page without one counts as a user."""

    asked: float
    found: float
    users: int
    p_value: float
    is_as_asked: bool
    other_rows: int  # From before this test, or after it. They are left out.


def compare_experiments(scored: Scored, resampler: Resampler) -> tuple[dict[str, Arm], Split | None]:
    """Control first: the one named so, or else the largest. Past the largest few, experiments are pooled."""
    if "experiment" not in scored.rows.columns:
        return {}, None
    rows, split = _latest_test(scored.rows.with_row_index("row").drop_nulls("experiment"))

    def given(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64) if name in rows.columns else pl.repeat(None, pl.len(), dtype=pl.Float64)

    click = given("click")
    pages = rows.group_by("experiment", "page", maintain_order=True).agg(
        pl.col("row").first(),
        views=given("impressions").min(),  # a merged or sampled page stands for many
        clicks=click.sum(),
        revenue=(click * given("price")).sum(),
        conversions=given("conversion").sum(),
        value=given("conversion_value").sum(),
        unpriced=(click * given("price").is_null()).sum(),
    )
    sizes = pages.group_by("experiment").agg(pl.col("views").sum())
    names = sizes.sort(pl.col("experiment").str.to_lowercase() != "control", -pl.col("views"), "experiment")[
        "experiment"
    ]
    groups = {name: [name] for name in names.head(MAX_EXPERIMENTS)}
    if rest := names[MAX_EXPERIMENTS:].to_list():
        groups[f"the {len(rest):,} smaller ones together"] = rest
    arms: dict[str, Arm] = {}
    control: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    for name, members in groups.items():
        arm = pages.filter(pl.col("experiment").is_in(members))
        views, *sums = resampler.sums(*(arm[column].to_numpy() for column in ("row", "views", *MEASURES)))
        unpriced, figures, needed = float(arm["unpriced"].sum()), {}, {}
        per_page = {key: (total, views) for key, total in zip(MEASURES, sums, strict=True)}
        for key, (_, level, lift) in MEASURES.items():
            is_known = key == "clicks" or (
                pages[key].sum() > 0 and not (key == "revenue" and unpriced and not arm[key].sum())
            )
            figures[level] = resampler.estimate(np.divide, *per_page[key]) if is_known else Estimate()
            figures[lift] = Estimate()
            if is_known and control:
                figures[lift] = resampler.estimate(
                    lambda a, b, c, d: a / b / (c / d) - 1, *per_page[key], *control[key]
                )
                needed[lift] = _traffic_needed(figures[lift])
        arms[name] = Arm(not control, float(views.sum()), unpriced, **figures, traffic_needed=needed)
        control = control or per_page
    return arms, split


def _latest_test(rows: pl.DataFrame) -> tuple[pl.DataFrame, Split | None]:
    """Tests at other times or shares would confound it."""
    marks = rows["experiment_split"].drop_nulls() if "experiment_split" in rows.columns else pl.Series(dtype=pl.String)
    if marks.is_empty() or not 0 < (asked := marks[-1:].str.extract(":(.*)").cast(float, strict=False).item() or 0) < 1:
        return rows, None
    own = rows.filter(experiment_split=marks[-1])
    units = own.select("user", "experiment", page=pl.when(pl.col("user") == 0).then("page")).unique()["experiment"]
    found = int((units == "challenger").sum()) / len(units)
    p_value = math.erfc(abs(found - asked) / math.sqrt(2 * asked * (1 - asked) / len(units)))
    return own, Split(asked, found, len(units), p_value, p_value >= SPLIT_LEVEL, len(rows) - len(own))


def _traffic_needed(lift: Estimate) -> float | None:
    if lift.value is None or lift.low is None or lift.high is None:
        return None
    return 0 if lift.side_of(0) else (POWER * (lift.high - lift.low) / 2 / max(abs(lift.value), LEAST_LIFT)) ** 2


def experiment_findings(arms: dict[str, Arm], split: Split | None) -> list[str]:
    found = []
    if split:
        standing = "is as asked" if split.is_as_asked else "is NOT as asked, so pages are being lost or mislabelled"
        found.append(f"The split {standing}: {split.found:.1%} of {split.users:,} users, for {split.asked:.1%}.")
    for name, arm in list(arms.items())[1:] if len(arms) == 2 else ():
        for title, _, lift in (measure for measure in MEASURES.values() if measure[2] in arm.traffic_needed):
            estimate, needed = getattr(arm, lift), arm.traffic_needed[lift]
            if needed is None:
                verdict = "There is too little traffic to tell."
            elif not needed:
                verdict = f"It is {'higher' if estimate.side_of(0) > 0 else 'lower'} beyond noise."
            elif needed <= 1:
                verdict = "Any difference is small."
            else:
                size = max(abs(estimate.value), LEAST_LIFT)
                verdict = f"No verdict yet: a lift of {size:.1%} takes about {needed:,.1f} times this traffic."
            found.append(f"{title}, {name} against {next(iter(arms))}: {show(estimate, '+.1%')}. {verdict}")
    return found


def experiment_section(arms: dict[str, Arm], split: Split | None, scope: str = "") -> Section | None:
    if not arms:
        return None
    control, *others = arms
    text = f"What the logged traffic earned, whichever model is scored here. Lifts are against {control}. {scope}"
    tables, lifts, charted = [], [], others[:MAX_CHARTED]
    for key, (title, level, lift) in MEASURES.items():
        if key != "clicks" and all(getattr(arm, level).value is None for arm in arms.values()):
            continue
        rows: list[list[Cell]] = [
            [name, arm.pages, getattr(arm, level), "control" if arm.control else getattr(arm, lift)]
            for name, arm in arms.items()
        ]
        tables.append(Table(title, ["Experiment", "Pages", title, "Lift"], rows, ["", ",.0f", ".4f", "+.1%"]))
        lifts.append(Series(title, charted, [getattr(arms[name], lift) for name in charted]))
        if key == "revenue" and (unpriced := sum(arm.unpriced_clicks for arm in arms.values())):
            text += f" {unpriced:,.0f} clicks have no price, and add nothing to revenue."
    if split and split.other_rows:
        text += f" Only the latest live test counts: {split.other_rows:,} rows of others are left out."
    if others[MAX_CHARTED:]:
        text += f" The chart shows the {MAX_CHARTED} largest."
    chart = Chart("dot", f"Lift over {control}", "Experiment", "Lift, with 95% interval", lifts, 0, percent=True)
    return Section("Experiments", text, tables, [chart] if others else [], experiment_findings(arms, split))
