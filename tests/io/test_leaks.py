import tomllib

import numpy as np
import polars as pl
import pytest

from clickwise.errors import UserError
from clickwise.io.leaks import refuse_leaks, refuse_ordered_labels
from clickwise.io.propose import propose
from clickwise.io.reader import open_log
from clickwise.schema.config import LogConfig


def table(rows=4000, rates=(0.01, 0.4)):
    random = np.random.default_rng(0)
    strong = random.random(rows) < 0.2
    click = random.random(rows) < np.where(strong, rates[1], rates[0])
    clicked, row = pl.col("click"), pl.int_range(rows)
    return pl.DataFrame({"click": click, "strong": strong, "noise": random.random(rows)}).with_columns(
        serial=row,
        pair=pl.format("s{}", row // 2),
        tags=pl.format("t{}|t{}", row % 7, row % 11),
        copy=clicked ^ (row % 300 == 0),
        earned=pl.when(clicked).then(pl.col("noise") + 0.1).otherwise(0),
        visit=pl.when(clicked).then(pl.format("v{}", row)),
        events=pl.format("e{}|{}", row, pl.when(clicked).then(pl.lit("landed")).otherwise(pl.lit("seen"))),
        shared=clicked & (row % 5 == 0),
    )


def check(source, refuse=refuse_leaks, **settings):
    with open_log(source, LogConfig(**settings)) as log:
        refuse(log)


@pytest.mark.parametrize(
    ("kind", "name"), [("features", "copy"), ("numeric", "earned"), ("features", "visit"), ("multi", "events")]
)
def test_leaks_are_refused_unless_trusted(kind, name):
    with pytest.raises(UserError, match=rf"'{name}' all but determines.*trusted"):
        check(table(), **{kind: (name,)})
    check(table(), **{kind: (name,)}, trusted=(name,))


def test_a_leak_is_found_among_rare_clicks():
    with pytest.raises(UserError, match="'earned'"):
        check(table(100_000, (0.001, 0.001)), numeric=("earned",))


@pytest.mark.parametrize(("rows", "rates"), [(4000, (0.01, 0.8)), (4000, (0.99, 0.9)), (60, (0.4, 0.6)), (3, (0, 1))])
def test_honest_features_and_orders_pass(rows, rates):
    check(table(rows, rates), features=("strong", "serial", "pair"), numeric=("noise",), multi=("tags",))
    check(table(rows, rates), refuse_ordered_labels)


def test_an_order_that_gives_the_label_away_is_refused():
    by_label, row = table().sort("click"), pl.int_range(4000)
    in_turns = table().with_columns(click=row % 2)
    for source in (by_label, in_turns, by_label.with_columns(time=row % 5)):
        with pytest.raises(UserError, match="order of the rows"):
            check(source, refuse_ordered_labels, time_format="s")
    check(by_label.with_columns(time=row * 7919 % 1000), refuse_ordered_labels, time_format="s")


def test_init_proposes_only_honest_features(tmp_path):
    row = pl.int_range(4000)
    source = table(rates=(0.04, 0.3)).with_columns(
        ts=1_770_000_000 + row + 7200 * (row > 9), uid=row % 50, **{'odd "name"\n': row % 3}
    )
    summary = propose(pl.concat([source, source.head(2)]), tmp_path / "c.toml")
    written = (tmp_path / "c.toml").read_text()
    assert tomllib.loads(written)["log"] == {
        "features": ["strong", "pair", 'odd "name"\n'],
        "numeric": ["noise"],
        "multi": ["tags"],
        "vectors": [],
        "columns": {"time": "ts", "user": "uid", "click": "click"},
    }
    assert '# "serial",  # a row id' in written and '# "shared",  # looks like an outcome' in written
    for fact in ("4,002 on 4,000 pages", "2 rows repeat", "1 of over an hour", "Users      50"):
        assert fact in summary
    with pytest.raises(UserError, match="exists"):
        propose(source, tmp_path / "c.toml")
    assert (tmp_path / "c.toml").read_text() == written


def test_init_keeps_what_the_user_stated(tmp_path):
    config = LogConfig(columns={"click": "hit"}, features=("strong",), unknown={"user": (0,)}, dwell_unit="ms")
    propose(table().select("strong", hit="click"), tmp_path / "c.toml", config)
    assert tomllib.loads((tmp_path / "c.toml").read_text())["log"] == {
        **{"features": ["strong"], "numeric": [], "multi": [], "vectors": [], "dwell_unit": "ms"},
        **{"columns": {"click": "hit"}, "unknown": {"user": [0]}},
    }
