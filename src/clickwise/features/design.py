"""Designing a log's layout: each role that is present switches its features on."""

import numpy as np
import polars as pl
from msgspec.structs import asdict, replace

from clickwise.errors import UserError
from clickwise.events.discounts import Discounts, limits_of
from clickwise.events.layout import NO_POSITION, RowLayout
from clickwise.events.projection import Projection
from clickwise.events.text import caseless
from clickwise.features.config import LABEL_WINDOW, FeatureConfig, FeatureSet
from clickwise.features.feature import Survey
from clickwise.features.keyed import COUNTED
from clickwise.features.layout import Layout
from clickwise.features.sets import FEATURE_SETS
from clickwise.features.train_span import TrainSpan
from clickwise.io.leaks import has_clock
from clickwise.io.reader import Log
from clickwise.io.store import collect_sample, spread
from clickwise.schema.roles import CONTEXT_ROLES, ID_ROLES, OPENS_PAGE, TEXT_ROLES, VALUE_SEPARATOR
from clickwise.state.communicator import ALONE, Communicator

SAMPLE_ROWS = 20_000
MAX_PLACEMENTS, MAX_POSITIONS = 32, 128
# A field with no more values than this is a small category.
SMALL = 40
KNOTS = 257
# A log is grouped by query if this share of its pages repeat the query of the page before.
GROUPED = 0.25
# A vector describes the ad if no more than this share of an ad's rows change it.
MAX_VECTOR_CHANGES = 0.05


def design(
    log: Log,
    config: FeatureConfig,
    feature_set: FeatureSet,
    discounts: Discounts | None = None,
    train_rows: int = 0,
    communicator: Communicator = ALONE,
) -> Layout:
    """Shards pool their samples, and all take the first one's layout, since processors round differently."""
    survey = _survey(log, config, discounts or Discounts(), train_rows or log.rows, communicator)
    listing = FEATURE_SETS[feature_set]
    layout = replace(survey.layout, examination=survey.train_span.examination() if listing.examination else ())
    for field in (field for cross in config.crosses for field in cross if field not in layout.fields):
        raise UserError(f"features.crosses names '{field}', which is no role or listed feature of {log.name}.")
    own = Layout(
        **asdict(layout),
        features=tuple(feature for propose in listing.designs for feature in propose(survey)),
        token_fields=tuple(field for field in listing.token_fields if field in layout.fields),
        token_terms={field: count for field, count in listing.token_terms if field in layout.text},
    )
    return communicator.on_first(lambda: own)


def label_window(log: Log, config: FeatureConfig) -> float:
    """A log without time tells of no delay, so a page is learned with its clicks once the next one has been scored.

    Where that one is often of the same query, a page is learned at once, and its clicks follow as corrections.
    """
    if config.label_window is not None or has_clock(log):
        return LABEL_WINDOW if config.label_window is None else config.label_window
    if "query" not in log.columns:
        return 1
    queries = collect_sample(log.scan().filter(OPENS_PAGE).select("query").head(SAMPLE_ROWS))["query"]
    return 0 if (queries == queries.shift()).sum() > GROUPED * len(queries) else 1


def _survey(
    log: Log, config: FeatureConfig, discounts: Discounts, train_rows: int, communicator: Communicator
) -> Survey:
    listed, present = log.config, log.columns
    special = {*listed.multi, *listed.numeric, *TEXT_ROLES}
    named = dict.fromkeys((*ID_ROLES, *CONTEXT_ROLES, *listed.features))
    plain = tuple(field for field in named if field in present and field not in special)
    text = tuple(field for field in TEXT_ROLES if field in present)
    wanted = list(dict.fromkeys((*plain, *listed.multi, *text, *listed.numeric)))
    share = SAMPLE_ROWS / (credited := communicator.total(log.rows - len(discounts.refused)))
    sample = collect_sample(spread(discounts.without_refused(log.scan()), share).select(wanted or present[:1]))
    context = tuple(field for field in CONTEXT_ROLES if field in (*plain, *listed.multi))
    sample = _as_encoded(communicator.pooled(sample), context, listed.multi)
    timed, window, vectors = communicator.on_first(
        lambda: (
            has_clock(log),
            label_window(log, config),
            {field: _projection(log, field) for field in listed.vectors},
        )
    )
    # An id that stands for many people is on one shard alone.
    limits = communicator.gather(limits_of(log, timed))
    shared_ids = tuple(each for own in limits for each in own.shared_ids)
    knots = {field: _knots(sample[field]) for field in listed.numeric}
    slots, usual = _slots(log, communicator), replace(limits[0], shared_ids=shared_ids)
    layout = RowLayout(timed, window, plain, listed.multi, text, knots, slots, usual, vectors, (), context, True)
    small = [f for f in plain if f not in COUNTED and sample[f].n_unique() <= min(SMALL, len(sample) // 20)]
    return Survey(
        layout, config, credited, present, sample, small, TrainSpan(log, train_rows, discounts, layout, communicator)
    )


def _as_encoded(sample: pl.DataFrame, context: tuple[str, ...], multi: tuple[str, ...]) -> pl.DataFrame:
    """Values that the encoder takes for one are one."""
    spellings = {field: sample[field].drop_nulls().unique().to_list() for field in context}
    sample = sample.with_columns(
        sample[f].replace(each, list(map(caseless, each))) for f, each in spellings.items() if each
    )
    return sample.with_columns(
        sample[f].str.split(VALUE_SEPARATOR).list.sort().list.join(VALUE_SEPARATOR) for f in multi
    )


def _knots(values: pl.Series) -> tuple[float, ...]:
    """Quantiles in which rows and distinct values weigh alike, so that a column of mostly zeros keeps its detail."""
    known = values.drop_nulls().to_numpy()
    distinct, counts = np.unique(known if len(known) else [0.0], return_counts=True)
    shares = np.cumsum(counts / counts.sum() + 1 / len(counts)) / 2
    return tuple(distinct[np.searchsorted(shares[:-1], np.linspace(0, 1, KNOTS))].tolist())


def _projection(log: Log, field: str) -> Projection:
    """From distinct vectors, so that a few much-shown ads do not take the components."""
    codes = log.scan().select(pl.col(field).drop_nulls().unique().sort()).collect(engine="streaming").to_series()
    if codes.is_empty():
        raise UserError(f"No row of {log.name} has a vector in '{field}'. Check the column, or its table's `key`.")
    cells = log.vectors[field].read(codes.gather_every(1 + len(codes) // SAMPLE_ROWS))
    return Projection.fit(cells, "ad" in log.columns and _describes_ad(log, field))


def _describes_ad(log: Log, field: str) -> bool:
    """Rather than the user or the query."""
    rows = collect_sample(log.scan().select("ad", code=field).drop_nulls("ad").tail(10 * SAMPLE_ROWS))
    changes = rows.select((pl.col("code") != pl.col("code").forward_fill().shift()).over("ad").sum()).item()
    return changes <= MAX_VECTOR_CHANGES * (len(rows) - rows["ad"].n_unique())


def _slots(log: Log, communicator: Communicator) -> tuple[tuple[str, int], ...]:
    placement = pl.col("placement").fill_null("") if "placement" in log.columns else pl.lit("")
    position = pl.col("position") if "position" in log.columns else pl.lit(None, pl.Int32)
    places = log.scan().select(log.columns).with_columns(placement=placement, position=position)
    seen = communicator.pooled(places.group_by("placement", "position").len().collect(engine="streaming"))
    common = seen.group_by("placement").agg(pl.sum("len")).sort("len", "placement", descending=True)["placement"]
    slots = []
    for name in {"", *common[:MAX_PLACEMENTS]}:
        rows = seen.filter(placement=name) if name else seen
        positions = rows["position"].drop_nulls().unique().sort()[:MAX_POSITIONS].to_list()
        slots += [(name, position) for position in positions or [NO_POSITION]]
    return tuple(sorted(slots))
