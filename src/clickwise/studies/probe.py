"""What a recurrent model has learned of a user's last visit, seen by playing scripted visits to it.

After the log's end, some users are shown their last page again, and then skip, bounce off or stay on its first ad.
The scripts run through the same fold and stages as real traffic, and nothing shared learns from them.
"""

from typing import Any

import polars as pl

from clickwise.evaluation.sections import Cell, Chart, Series, Table, listed, show
from clickwise.events.records import Batch
from clickwise.features.pipeline import peek_frame, replay
from clickwise.models.stream import Stream
from clickwise.schema.roles import DAY, OPENS_PAGE, SECOND
from clickwise.studies.runner import Entry, ExperimentRunner
from clickwise.studies.variants import Finding, UnanswerableError
from clickwise.studies.zhang import settings_of
from clickwise.training.recipes import plan_of

LAST_ROWS, MAX_USERS = 50_000, 2_000
MINUTE = 60 * SECOND
PAUSES = {"10 min": 10 * MINUTE, "1 h": 60 * MINUTE, "6 h": 360 * MINUTE}
PAUSES |= {"1 day": DAY, "3 days": 3 * DAY, "7 days": 7 * DAY}
NO_CLICK = "no click"
CLEAR_RISE = 1.05
# Each visit's clicks, and its dwell in seconds.
Visit = tuple[float, float | None]
VISITS: dict[str, Visit] = {NO_CLICK: (0, None), "a quick-back": (1, 5), "a long visit": (1, 300)}
VISITS_WITHOUT_DWELL: dict[str, Visit] = {NO_CLICK: (0, None), "a click": (1, None)}


class Script:
    """A stream that goes on from the log's end with the same users' pages, again and again."""

    def __init__(self, stream: Stream, pages: pl.DataFrame) -> None:
        self.stream, self.pages = stream, pages
        timeline = stream.fold.timeline
        timeline.clock["label_window"] = 100 * DAY  # So that no scripted row is ever learned.
        self.start = self.now = timeline.clock["time"] + 10 * MINUTE

    def show(self, after: int, visit: Visit = VISITS[NO_CLICK]) -> None:
        self._wait(after)
        self._fold(self.pages.with_columns(click=pl.lit(visit[0], pl.Float32), dwell=pl.lit(visit[1], pl.Float32)))

    def features(self, after: int) -> Batch:
        self._wait(after)
        return peek_frame(self.stream.fold, self.pages.with_columns(time=pl.lit(self.now)))

    def pclick(self, batch: Batch) -> float:
        return float(self.stream.scorer.peek(batch).run().mean())

    def _wait(self, until: int) -> None:
        """An anonymous page a day keeps the clock going, and delivers the clicks and dwells that are due."""
        while self.now < self.start + until:
            self.now = min(self.now + DAY, self.start + until)
            self._fold(self.pages.select(OPENS_PAGE, click=pl.lit(0, pl.Float32)).head(1))

    def _fold(self, frame: pl.DataFrame) -> None:
        for _, folded in replay(self.stream.fold, [frame.with_columns(time=pl.lit(self.now))]):
            self.stream.scorer.fold(folded)


def visits(runner: ExperimentRunner, model: str) -> Finding:
    settings_of(runner, model)
    log, cache = runner.training_set.log, runner.cache
    if not cache.layout.timed or "user" not in log.columns:
        raise UnanswerableError("it needs a log with users and times")
    latest = log.scan().tail(LAST_ROWS).filter(OPENS_PAGE, pl.col("user").is_not_null()).collect(engine="streaming")
    pages = latest.unique("user", keep="last", maintain_order=True).tail(MAX_USERS)
    if pages.is_empty():
        raise UnanswerableError("the log ends with anonymous rows alone")
    pages = pages.drop("page", "click_time", "impressions", "weight", strict=False)
    scorer = runner.run(Entry(plan_of(model)))[1]
    state: dict[str, Any] = {"features": cache.state, "scorer": scorer.state(cache.state)}

    def after(visit: Visit) -> Script:
        script = Script(Stream(cache.layout, scorer.stage, state), pages)
        script.show(0, visit)
        return script

    kinds = VISITS if "dwell" in log.columns else VISITS_WITHOUT_DWELL
    curves, remembered, soon, plain = {}, {}, PAUSES["10 min"], None
    for name, visit in kinds.items():
        script = after(visit)
        curves[name] = [script.pclick(script.features(pause)) for pause in PAUSES.values()]
        # The state hears of a visit with the next page. The page after that gets the features of no click.
        script = after(visit)
        script.show(soon)
        plain = plain or script.features(2 * soon)
        remembered[name] = script.pclick(plain)

    usual = curves[NO_CLICK][0]
    rows: list[list[Cell]] = [
        [name, *(p / usual - 1 for p in curve), remembered[name] / remembered[NO_CLICK] - 1]
        for name, curve in curves.items()
    ]
    title = f"{model}: change in pClick, against 10 minutes after no click"
    table = Table(title, ["After", *PAUSES, "State alone"], rows, ["+.1%"] * (len(PAUSES) + 2))
    series = [Series(f"after {name}", list(PAUSES), curve) for name, curve in curves.items()]
    chart = Chart("line", f"{model}: the same ad's next pClick", "Pause", "Mean pClick", series, percent=True)
    moves = [f"{show(row[1], '+z.0%')} after {row[0]}" for row in rows[1:]]
    moves.append(f"{show(curves[NO_CLICK][list(PAUSES).index('1 day')] / usual - 1, '+z.0%')} after a day's pause")
    holds = curves["a long visit"][0] > CLEAR_RISE * curves["a quick-back"][0] if kinds is VISITS else None
    return Finding(f"The same ad's next pClick moves {listed(moves)}.", [table], [chart], holds)
