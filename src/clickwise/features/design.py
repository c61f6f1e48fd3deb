"""Choosing a log's features: each role that is present switches its own on."""

import math

import numpy as np
import polars as pl
from msgspec.structs import replace

from clickwise.errors import UserError
from clickwise.events.discounts import Discounts, discounts_of
from clickwise.events.encoder import Encoder, encode_frame
from clickwise.events.text import hash_ids
from clickwise.features.config import FeatureConfig, FeatureSet
from clickwise.features.content import term_rarity
from clickwise.features.layout import (
    CASCADE,
    COUNTER_STATISTICS,
    DWELL_STATISTICS,
    EFFECTS,
    HISTORY_STATISTICS,
    MATCH_STATISTICS,
    NO_POSITION,
    Group,
    Layout,
    Learner,
)
from clickwise.io.leaks import has_clock
from clickwise.io.reader import Log
from clickwise.io.store import collect_sample, spread
from clickwise.schema.roles import CONTEXT_ROLES, ID_ROLES, TEXT_ROLES

SAMPLE_ROWS = 20_000
MAX_PLACEMENTS, MAX_POSITIONS = 32, 128
# A field with no more values than this is a small category, and its common values get a column each.
SMALL, MAX_CATEGORIES, RAREST_CATEGORY = 40, 48, 0.001
HOUR, WEEK = 3_600.0, 7 * 86_400.0

CROSSES = (("query", "ad"), ("query", "keyword"))
# These are never small categories, however few their values.
COUNTED = ("user", "ad", "campaign", "advertiser", "topic")
AD_TEXT = ("keyword", "title", "body", "domain")
SHORT_HISTORY = ("times_seen", "propensity")
PAIR_HISTORY = tuple(name for name in HISTORY_STATISTICS if name != "times_clicked")


def design(log: Log, config: FeatureConfig, feature_set: FeatureSet, discounts: Discounts | None = None) -> Layout:
    """The layout of one feature set: ours, the LR alone, or that of Ling 2017 or Zhang 2014."""
    discounts = discounts or discounts_of(log, config.label_window)
    listed, present = log.config, log.columns
    special = {*listed.multi, *listed.numeric, *TEXT_ROLES}
    plain = [
        f for f in dict.fromkeys((*ID_ROLES, *CONTEXT_ROLES, *listed.features)) if f in present and f not in special
    ]
    text = tuple(field for field in TEXT_ROLES if field in present)
    wanted = list(dict.fromkeys((*plain, *listed.multi, *text, *listed.numeric)))
    share = SAMPLE_ROWS / (log.rows - len(discounts.refused))
    sample = collect_sample(spread(discounts.without_refused(log.scan()), share).select(wanted or present[:1]))
    knots = {field: _knots(sample[field]) for field in listed.numeric}
    layout = Layout(has_clock(log), config.label_window, tuple(plain), listed.multi, text, knots, _slots(log))
    layout = replace(layout, limits=discounts.limits)
    for field in (field for cross in config.crosses for field in cross if field not in layout.fields):
        raise UserError(f"features.crosses names '{field}', which is no role or listed feature of {log.name}.")
    layout = _with_text_statistics(layout, sample)
    if feature_set == "zhang":
        return _zhang(layout)
    features: list[str] = []
    layout = _with_learners(layout, features, config, feature_set, log.rows)
    if feature_set == "linear":
        return replace(layout, features=tuple(features), text_lengths={}, term_rarity=b"\0")
    small = [f for f in plain if f not in COUNTED and sample[f].n_unique() <= min(SMALL, len(sample) // 20)]
    layout = _with_counters(layout, features, config, feature_set, small)
    layout = _with_histories(layout, features, feature_set, small, "dwell" in present)
    if feature_set == "standard":
        layout = _with_company(layout, features)
    layout = _with_content(layout, features, sample, small)
    if feature_set == "bing":
        terms = {"query": 6, "keyword": 4, "title": 8}
        layout = replace(layout, token_terms={field: most for field, most in terms.items() if field in text})
    return replace(layout, features=(*features, CASCADE))


def _knots(values: pl.Series) -> tuple[float, ...]:
    known = values.drop_nulls().to_numpy()
    return tuple(np.quantile(known if len(known) else [0.0], np.linspace(0, 1, 65), method="lower").tolist())


def _slots(log: Log) -> tuple[tuple[str, int], ...]:
    placement = pl.col("placement").fill_null("") if "placement" in log.columns else pl.lit("")
    position = pl.col("position") if "position" in log.columns else pl.lit(None, pl.Int32)
    places = log.scan().select(log.columns).with_columns(placement=placement, position=position)
    seen = places.group_by("placement", "position").len().collect(engine="streaming")
    common = seen.group_by("placement").agg(pl.sum("len")).sort("len", "placement", descending=True)["placement"]
    slots = []
    for name in {"", *common[:MAX_PLACEMENTS]}:
        rows = seen.filter(placement=name) if name else seen
        positions = rows["position"].drop_nulls().unique().sort()[:MAX_POSITIONS].to_list()
        slots += [(name, position) for position in positions or [NO_POSITION]]
    return tuple(sorted(slots))


def _with_text_statistics(layout: Layout, sample: pl.DataFrame) -> Layout:
    """What BM25 needs: each text's usual length, and how rare each term is among the ads."""
    fields = [field for field in AD_TEXT if field in layout.text]
    if "query" not in layout.text or not fields:
        return layout
    rows = encode_frame(Encoder(layout), sample.select(fields).unique(maintain_order=True))
    lengths, size = rows.spans[..., 1] - rows.spans[..., 0], 2**16
    owners = np.repeat(np.tile(np.arange(len(lengths)), lengths.shape[1]), lengths.T.ravel())
    holding = np.bincount(np.unique(owners * size + rows.terms % size) % size, minlength=size)
    rarity = term_rarity(len(lengths), holding)
    usual = {field: max(float(lengths[:, layout.split_fields.index(field)].mean()), 1) for field in fields}
    return replace(layout, text_lengths=usual, term_rarity=np.rint(16 * rarity).astype(np.uint8).tobytes())


def _zhang(layout: Layout) -> Layout:
    features = ["bm25"] * bool(layout.text_lengths)
    if "user" in layout.fields:
        layout = replace(layout, histories=(("user", ("user",), WEEK),))
        features += ["user.seen", "user.last_dwell"] + ["user.seen_lately"] * layout.timed
    tokens = tuple(field for field in ("ad", "user", "query") if field in layout.fields)
    return replace(layout, features=(*features, CASCADE), token_fields=tokens)


def _crosses(layout: Layout, config: FeatureConfig) -> list[tuple[str, ...]]:
    usual = [cross for cross in CROSSES if set(cross) <= set(layout.fields)]
    # The user comes first in a key, and so owns it.
    return list(dict.fromkeys(tuple(sorted(cross, key="user".__ne__)) for cross in (*usual, *config.crosses)))


def _with_learners(
    layout: Layout, features: list[str], config: FeatureConfig, feature_set: FeatureSet, rows: int
) -> Layout:
    def family(field: str) -> str:
        return field if field in ("user", "query") else "ad" if field in (*ID_ROLES[1:4], *AD_TEXT) else "context"

    groups = [Group(((field, False),), family(field)) for field in layout.fields if field not in layout.multi]
    groups += [Group(((field, True),), family(field)) for field in layout.split_fields]
    groups += [Group(tuple((field, False) for field in cross), "crosses") for cross in _crosses(layout, config)]
    terms = [Group((("query", True), (field, True)), "terms") for field in AD_TEXT[:2] if field in layout.text_lengths]
    bits = config.lr_bits or min(max(math.ceil(math.log2(4 * rows)), 20), 24)
    rate = config.lr_rate or 0.3 / math.sqrt(len(groups) + len(terms) + 1)
    learners = [Learner("lr", (*groups, *terms), bits, rate, l1=config.lr_l1, l2=config.lr_l2)]
    if feature_set == "bing":
        learners.append(replace(learners[0], name="recent_lr", rate=2 * rate, memory=3))
        learners += [Learner("term_lr", tuple(terms), bits, 0.1)] * bool(terms)
    elif feature_set == "standard":
        learners.append(Learner(EFFECTS, learners[0].groups, bits))
    features += [learner.name for learner in learners]
    if feature_set != "bing":
        features += dict.fromkeys(f"{learners[-1].name}.{group.family}" for group in learners[-1].groups)
    return replace(layout, learners=tuple(learners))


def _with_counters(
    layout: Layout, features: list[str], config: FeatureConfig, feature_set: FeatureSet, small: list[str]
) -> Layout:
    singles = [field for field in layout.fields if field not in (*layout.knots, *small, "body")]
    if feature_set == "standard":  # History has the user's own counts, and sooner.
        singles = [field for field in singles if field != "user"]
    keys = [(field,) for field in singles] + _crosses(layout, config)
    for key in keys:
        ours = ["expected", "coec"] + ["standing"] * (layout.has_positions and key[-1] in COUNTED)
        ours += ["recent_coec", "garbage"] * (key == ("ad",) or "ad" not in layout.fields)
        theirs = [name for name in COUNTER_STATISTICS if name != "standing"]
        features += [f"{'*'.join(key)}.{name}" for name in (theirs if feature_set == "bing" else ours)]
    return replace(layout, counters=tuple(keys))


def _with_histories(
    layout: Layout, features: list[str], feature_set: FeatureSet, small: list[str], dwell: bool
) -> Layout:
    if "user" not in layout.fields:
        return layout
    wanted: list[tuple[str, tuple[str, ...], float, tuple[str, ...]]] = [
        ("user", ("user",), 2 * WEEK, tuple(name for name in HISTORY_STATISTICS if name != "last_clicked"))
    ]
    if feature_set == "standard":
        if layout.timed:
            wanted += [
                ("user_now", ("user",), HOUR / 6, (*SHORT_HISTORY, "satisfaction")),
                ("user_today", ("user",), 8 * HOUR, (*SHORT_HISTORY, "satisfaction")),
            ]
        wanted += [
            (f"user*{f}", ("user", f), WEEK, PAIR_HISTORY) for f in ("ad", "advertiser", "topic") if f in layout.fields
        ]
        others = [field for field in small if field not in CONTEXT_ROLES][:3]
        wanted += [(f"user*{field}", ("user", field), 2 * WEEK, SHORT_HISTORY) for field in others]
    off = {*(() if dwell else DWELL_STATISTICS), *(() if layout.timed else ("seen_lately", "clicked_lately"))}
    features += [
        f"{name}.{statistic}" for name, _, _, statistics in wanted for statistic in statistics if statistic not in off
    ]
    return replace(layout, histories=tuple(history[:3] for history in wanted))


def _with_company(layout: Layout, features: list[str]) -> Layout:
    fields, company = set(layout.fields), list[tuple[str, tuple[str, ...]]]()
    if {"user", "query"} <= fields:
        key = ("user", "topic") if "topic" in fields else ("user",)
        company.append((f"{'*'.join(key)}.queries", key))
    if {"user", "ad"} <= fields:
        company.append(("ad.audience", ("ad",)))
    features += [name for name, _ in company]
    return replace(layout, company=tuple(company))


def _with_content(layout: Layout, features: list[str], sample: pl.DataFrame, small: list[str]) -> Layout:
    features += ["hour.sin", "hour.cos", "weekend"] * layout.timed
    features += ["query.length"] * ("query" in layout.text)
    features += [f"match.{field}.{statistic}" for field in layout.text_lengths for statistic in MATCH_STATISTICS]
    for field in layout.knots:
        features += [f"{field}.rank"] + [f"{field}.missing"] * sample[field].has_nulls()
    counts = [
        (count, field, value)
        for field in small
        for value, count in sample[field].drop_nulls().value_counts(name="_n").rows()
    ]
    varied = (entry for entry in counts if RAREST_CATEGORY < entry[0] / len(sample) < 1 - RAREST_CATEGORY)
    common = sorted(varied, reverse=True)[:MAX_CATEGORIES]
    hashes = hash_ids([value for _, _, value in common]).tolist()
    categories = tuple((f"{field}={value}", field, id_) for (_, field, value), id_ in zip(common, hashes, strict=True))
    features += [name for name, _, _ in categories]
    return replace(layout, categories=categories)
