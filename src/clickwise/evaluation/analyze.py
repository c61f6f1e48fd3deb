"""The data figures of Zhang et al. (2014) for any log, and a verdict on whether order matters in it."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import polars as pl

from clickwise.errors import UserError
from clickwise.evaluation import sequences
from clickwise.evaluation.document import Report
from clickwise.evaluation.resampling import Estimate, Resampler
from clickwise.evaluation.sections import Cell, Chart, Section, Series, Table, listed, show
from clickwise.evaluation.sequences import Contrast, Readings, click_rate
from clickwise.evaluation.slices import by_value, own_name
from clickwise.io.reader import Log
from clickwise.schema.roles import DAY, OPENS_PAGE, QUICK_BACK_SECONDS, ROW, position_name

MAX_ROWS = 3_000_000
DWELL_EDGES = [0, 10, QUICK_BACK_SECONDS, 40, 60, 120, 300]
HALF_DAY_EDGES = [0, 1, 2, 4, 6, 10, 16, 30]
MAX_TOPICS = 8
PERIODS = 28
METHOD = (
    "Heavy clickers, good ads and good positions raise click rates before an event as much as after it. So each test "
    "is repeated on the log read backwards, and finds an effect only if the 99% interval of forwards over backwards "
    "excludes 1. Charts show plain click rates with 95% intervals. All intervals resample users."
)


@dataclass(frozen=True)
class Study:
    text: str
    chart: Chart
    contrast: Contrast


@dataclass(frozen=True)
class Question:
    heading: str
    needs: tuple[str, ...]
    study: Callable[[pl.DataFrame, Resampler], Study]
    comparison: str
    answers: dict[int, str]  # by the side of 1 that the test's interval is on


def analyze(
    log: Log, *, title: str = "Does order matter in this log?", seed: int = 0, most_rows: int = MAX_ROWS
) -> Report:
    """A log of over `most_rows` rows is cut to about that many by a seeded sample of users."""
    rows, total = _sample(log, seed, most_rows)
    resampler = Resampler(rows["user"].to_numpy(), rows["page"].to_numpy(), seed)
    merged = bool(rows["merged"].any())
    sections, findings, effects, summary = [], [], {}, []
    for name, question in QUESTIONS.items():
        missing = [column for column in question.needs if column not in log.columns]
        contrast, outcome = Contrast(None, None, Estimate()), "not measured"
        if missing:
            finding = f"not measured, because the log has no {' or '.join(missing)} column."
        elif merged:
            finding = "not measured, because merged rows hide the order of their impressions."
        else:
            study = question.study(rows, resampler)
            contrast = study.contrast
            outcome, finding = _answer(question, contrast)
            said = [finding[0].upper() + finding[1:]]
            sections.append(Section(question.heading, study.text, charts=[study.chart], findings=said))
        findings.append(f"{question.heading}: {finding}")
        effects[name] = {"outcome": outcome, "found": outcome == "an effect", "contrast": contrast}
        cells: list[Cell] = [question.heading, outcome, contrast.forwards, contrast.backwards, contrast.quotient]
        summary.append(cells)
    if "position" in log.columns:
        sections.append(_positions(rows, resampler))
    else:
        findings.append("Positions: not measured, because the log has no position column.")

    columns = ["Figure", "Outcome", "Forwards", "Backwards", "Forwards/backwards (99% interval)"]
    table = Table("", columns, summary, [".2f"] * len(columns))
    notes = [
        f"Measured on {rows.height:,} rows" + (f", a sample of users from {total:,}." if rows.height < total else ".")
    ]
    if "time" not in log.columns:
        notes.append("The log has no time column, so row order stands for time.")
    figures = {"rows": rows.height, "rows_in_log": total, "effects": effects, "sections": sections}
    verdict = _verdict({QUESTIONS[name].heading.lower(): str(effect["outcome"]) for name, effect in effects.items()})
    return Report(title, verdict, findings, notes, table, [*sections, Section("The tests", METHOD, [table])], figures)


def _sample(log: Log, seed: int, most_rows: int) -> tuple[pl.DataFrame, int]:
    have, scan = set(log.columns), log.scan()
    if "click" not in have:
        raise UserError("The log has no click column, and analyze needs one.")
    total = log.rows

    def hashed(name: str) -> pl.Expr:
        return pl.when(pl.col(name).is_not_null()).then(pl.col(name).hash(seed))

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64) if name in have else pl.lit(1.0)

    scan = scan.select(
        *(name for name in ("position", "randomized", "dwell") if name in have),
        # Sampled text would keep the text of every other row alive.
        *(pl.col(name).cast(pl.Categorical) for name in ("placement", "topic") if name in have),
        *([hashed("ad").alias("ad")] if "ad" in have else []),
        user=hashed("user").fill_null(0) if "user" in have else pl.lit(0, pl.UInt64),
        page=pl.col(OPENS_PAGE).cum_sum().hash(seed),
        time=pl.col("time" if "time" in have else ROW),
        click=number("click") * number("weight"),
        impressions=number("impressions") * number("weight"),
        merged=number("impressions") > 1,
    )
    if total > most_rows:
        unit = pl.when(pl.col("user") != 0).then("user").otherwise("page")
        scan = scan.filter(unit.cast(pl.Float64) < 2.0**64 * most_rows / total)
    rows = scan.collect(engine="streaming").cast({pl.Categorical: pl.String}).with_row_index("row")

    time = pl.col("time")
    if "time" in have:
        factors = [time // DAY, time % DAY * 24 // DAY]
    else:
        rows = rows.with_columns(time.min().over("page"))  # the ads of one page are not a sequence
        factors = [time * PERIODS // total]
    factors = [pl.col(name) for name in ("position", "placement") if name in have] + factors
    return sequences.with_expected_clicks(rows, factors + [pl.col("ad")] * ("ad" in have)), total


def _answer(question: Question, contrast: Contrast) -> tuple[str, str]:
    """The outcome of a test, and the sentences that say it."""
    if contrast.quotient.low is None:
        return "too little data", "too little data."
    answer = question.answers.get(contrast.quotient.side_of(1))
    evidence = question.comparison.format(show(contrast.forwards, ".2f"))
    evidence += f", against {show(contrast.backwards, '.2f')} times on the log read backwards."
    return "an effect" if answer else "no effect found", f"{answer or 'no effect found'}. {evidence}"


def _verdict(outcomes: dict[str, str]) -> str:
    if found := [name for name, outcome in outcomes.items() if outcome == "an effect"]:
        return f"Order matters in this log: it shows in {listed(found)}."
    if tested := [name for name, outcome in outcomes.items() if outcome == "no effect found"]:
        return f"There is no sign that order matters in this log, judging by {listed(tested)}."
    return "This log cannot show whether order matters."


def _both_ways(resampler: Resampler, readings: Readings, event: str, edges: list[int]) -> list[Series]:
    """Click rates in bins of `x`, as far as the rows reach."""
    x = pl.col("x")
    edges = [edge for edge in edges if (readings.forwards["x"] >= edge).any()] or edges[:1]
    bins = {f"{low}-{high}": x.is_between(low, high, closed="left") for low, high in pairwise(edges)}
    bins[f"{edges[-1]}+"] = x >= edges[-1]
    ways = {f"Next impression after {event}": readings.forwards, "The log read backwards": readings.backwards}
    return [
        Series(name, list(bins), [click_rate(resampler, rows.filter(inside)) for inside in bins.values()])
        for name, rows in ways.items()
    ]


def _dwell(rows: pl.DataFrame, resampler: Resampler) -> Study:
    met, clicked = sequences.meetings(rows, "ad"), pl.col("click") > 0
    first_click = clicked & pl.when(clicked).then("pair").is_first_distinct()
    readings = sequences.next_impressions(met, first_click, pl.col("dwell"))
    median = met.select(pl.col("dwell").median()).item() or 0
    series = _both_ways(resampler, readings, "the click", DWELL_EDGES)
    title = "Click rate of the same ad, by the dwell of the user's first click on it"
    text = (
        "If dwell matters, the two lines differ in slope. A slope that they share only says that liked ads hold "
        f"their visitors longer. The test splits visits at the median dwell, {median:.0f} seconds."
    )
    chart = Chart("line", title, "Dwell (seconds)", "Click rate", series, percent=True)
    return Study(text, chart, readings.contrast(resampler, pl.col("x") > median))


def _quick_backs(rows: pl.DataFrame, resampler: Resampler) -> Study:
    quick_back = pl.col("dwell") < QUICK_BACK_SECONDS
    readings = sequences.next_impressions(sequences.meetings(rows, "ad"), quick_back, pl.col("gap") // (DAY // 2))
    series = _both_ways(resampler, readings, "the quick-back", HALF_DAY_EDGES)
    title = "Click rate of the same ad, by the time since a quick-back"
    text = (
        f"A quick-back is a visit of under {QUICK_BACK_SECONDS} seconds. "
        "If users shun the ad and then forget, the first line starts low and rises to meet the second. "
        "The test looks for that rise alone. Shunning that never fades counts under dwell."
    )
    chart = Chart("line", title, "Half-days since the quick-back", "Click rate", series, percent=True)
    return Study(text, chart, readings.contrast(resampler, pl.col("x") < 2))


def _topics(rows: pl.DataFrame, resampler: Resampler) -> Study:
    readings = sequences.first_and_later(sequences.meetings(rows, "topic"))
    met = readings.forwards
    parts = [(part.name, met[part.rows]) for part in by_value("topic", met["topic"], str, MAX_TOPICS)]
    parts.insert(0, (own_name("all topics", dict(parts)), met))
    series = [
        Series(name, [topic for topic, _ in parts], [click_rate(resampler, part.filter(x=later)) for _, part in parts])
        for name, later in (("First query", False), ("Later queries", True))
    ]
    text = (
        "Keen users also come back more often, so later queries can click more even where order does not matter. "
        "The test allows for that, and the chart does not."
    )
    chart = Chart(
        "bar", "A user's first query of a topic against later ones", "Topic", "Click rate", series, percent=True
    )
    return Study(text, chart, readings.contrast(resampler, pl.col("x")))


def _positions(rows: pl.DataFrame, resampler: Resampler) -> Section:
    parts = [(part.name, rows[part.rows]) for part in by_value("position", rows["position"], position_name)]
    views = {"All pages": pl.lit(True)}
    text = "Better ads get better positions, so these rates mix the two."
    if "randomized" in rows.columns and rows["randomized"].any():
        views["Pages in random order"] = pl.col("randomized")
        text = "Better ads get better positions, so only the pages in random order show what position itself does."
    series = [
        Series(view, [name for name, _ in parts], [click_rate(resampler, part.filter(wanted)) for _, part in parts])
        for view, wanted in views.items()
    ]
    chart = Chart("bar", "Click rate by position", "Position", "Click rate", series, percent=True)
    return Section("Positions", text, charts=[chart])


QUESTIONS = {
    "dwell": Question(
        "Dwell",
        ("user", "ad", "dwell"),
        _dwell,
        "After a long first visit, the ad is clicked {} times as often as after a short one",
        {1: "a long visit makes the next click likelier", -1: "a long visit makes the next click less likely"},
    ),
    "quick_back": Question(
        "Quick-back fading",
        ("user", "ad", "dwell", "time"),
        _quick_backs,
        "Within a day of a quick-back, the ad is clicked {} times as often as later",
        # The other side is no evidence: interest in the topic wearing off would cause it.
        {-1: "users shun the ad, and then forget"},
    ),
    "topic": Question(
        "Topics",
        ("user", "topic"),
        _topics,
        "Later queries of a topic are clicked {} times as often as the first",
        {1: "users click more when they return to a topic", -1: "users click less when they return to a topic"},
    ),
}
