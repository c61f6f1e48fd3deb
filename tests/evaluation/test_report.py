import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

from clickwise.errors import UserError
from clickwise.evaluation.metrics import measure
from clickwise.evaluation.report import build_report
from clickwise.evaluation.resampling import Estimate
from clickwise.evaluation.scored import Scored
from clickwise.evaluation.sections import Chart, Section, Series, Table
from clickwise.schema.roles import SIDEBAR


def written(folder, scored, baseline="poor", title="Test", **options):
    build_report(scored, title=title, baseline=baseline, **options).write(folder)
    html = (folder / "report.html").read_text(encoding="utf-8")
    for svg in re.findall("<svg.*?</svg>", html, re.DOTALL):
        ElementTree.fromstring(svg)
    assert not re.search(r"\b(nan|inf|None)\b", html)
    return json.loads((folder / "metrics.json").read_bytes(), parse_constant=pytest.fail), html


def test_figures_are_those_of_their_rows(make_scored, tmp_path):
    scored = make_scored()
    (tmp_path / "weights").write_text("kept")
    metrics, html = written(tmp_path, scored, costs={"good": {"seconds": 2.5}}, importance={"coec": 1.0})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["metrics.json", "report.html", "weights"]
    good, slices, position = metrics["models"]["good"], metrics["slices"], scored.column("position")
    for figures, rows in [
        (good, position > 0),
        (good["top"], position == 1),
        (slices["position"]["ML-2"]["good"], position == 2),
        (slices["zone"]["top first"]["good"], position == 1),
        (slices["zone"]["mainline"]["good"], position < SIDEBAR),
        (slices["zone"]["sidebar"]["good"], position > SIDEBAR),
        (slices["novelty"]["known users"]["good"], ~scored.flag("new_user")),
        (slices["day"]["1970-01-01"]["good"], scored.column("time") < 86_400e6),
    ]:
        expected = measure(
            scored.column("click")[rows], scored.column("impressions")[rows], scored.scores["good"][rows]
        )
        for name in expected.__struct_fields__:
            assert figures[name] == pytest.approx(getattr(expected, name))
    assert good["top"]["gain"]["rig"]["value"] == pytest.approx(
        good["top"]["rig"] - metrics["models"]["poor"]["top"]["rig"]
    )
    assert all(
        point["actual"]["value"] == pytest.approx(point["predicted"], abs=0.03) for point in good["calibration_curve"]
    )
    assert good["seconds"] == 2.5
    assert html.index("good is better than poor") < html.index("<svg")
    assert f"{good['rig']:.4f}" in html and "coec" in html


def test_the_verdict_follows_the_figures(make_scored):
    scored = make_scored()

    def verdict(new, old):
        return build_report(Scored(scored.rows, {"new": new, "old": old}), title="", baseline="old").verdict

    good, poor = scored.scores.values()
    assert verdict(poor, good).startswith("new is worse than old")
    assert verdict(good, good).startswith("new is not clearly different from old")
    assert "too many clicks" in verdict(1.2 * good, poor)
    assert "too few clicks" in verdict(0.8 * good, poor)


def test_the_terminal_table_is_aligned_and_owns_up_to_gaps(make_scored):
    scored = make_scored()
    scored.scores["poor"][:1000] = np.nan
    report = build_report(scored, title="", baseline="poor")
    lines = report.table().splitlines()
    assert len(lines) == 3 and len(set(map(len, lines))) == 1
    assert lines[1].split()[:2] == ["good", f"{report.metrics['models']['good']['auc']:.4f}"]
    assert lines[2].startswith("poor (23,000 of 24,000 rows)")


def test_user_text_stays_text(make_scored, tmp_path):
    text = '"><script>é & {{ 7 * 7 }}'
    scored = make_scored(users=50)
    rows = scored.rows.with_columns(placement=pl.lit(text), experiment=pl.lit(text))
    series = [Series(text, [text, "b"], [np.float32(1), Estimate(2, 1, 3)]), Series("gaps", ["b", "c"], [None, np.nan])]
    charts = [Chart(kind, text, text, text, series) for kind in ("line", "bar", "dot")]
    study = Section(text, text, [Table(text, [text, "n"], [[text, np.nan]])], charts)
    options = {"top_position": text, "importance": {text: 1.0}, "notes": [text], "studies": [study]}
    scores = {"good": scored.scores["good"], text: scored.scores["poor"]}
    metrics, html = written(tmp_path, Scored(rows, scores), text, text, **options)
    assert "<script" not in html and "&lt;script&gt;é &amp; {{ 7 * 7 }}" in html
    assert not re.search('src=|href=(?!"#part-)', html)
    assert metrics["studies"][0]["tables"][0]["rows"] == [[text, None]]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda rows: rows.with_columns(pl.col("click") * (pl.col("position") < SIDEBAR)), "no clicks"),
        (lambda rows: rows.with_columns(click=pl.col("click").clip(pl.col("top").cast(pl.Float32))), "all clicks"),
        (lambda rows: rows.with_columns(click=0.0), "cannot judge"),
        (lambda rows: rows.head(1), "cannot judge"),
        (lambda rows: rows.head(0), "cannot judge"),
        (lambda rows: rows.select("click", "impressions", "user", "page"), "Calibration"),
        (lambda rows: rows.with_columns(position=pl.lit(None, pl.Int32), top=False), "Calibration"),
        (lambda rows: rows.with_columns(position=pl.when("top").then("page"), time=pl.col("time") * 300), "(other)"),
    ],
)
def test_odd_rows_break_nothing(make_scored, tmp_path, change, said):
    scored = make_scored(users=50)
    rows = change(scored.rows)
    scores = {name: values[: rows.height] for name, values in scored.scores.items()}
    scores |= {name: np.full(rows.height, value) for name, value in (("zero", 0.0), ("one", 1.0), ("absent", np.nan))}
    assert said in written(tmp_path, Scored(rows, scores))[1]


def test_many_models_name_the_best(make_scored, tmp_path):
    scored = make_scored(users=500)
    good, poor = scored.scores.values()
    scores = {f"m{n}": poor + (good - poor) * n / 40 for n in range(24)} | {"good": good}
    metrics, html = written(tmp_path, Scored(scored.rows, scores), "m0")
    assert list(metrics["models"]) == list(scores)
    assert "good has the highest RIG" in html and "m0" not in metrics["close_to_best"]


def test_experiments_give_yield_and_revenue_per_page(make_scored, tmp_path):
    scored = make_scored()
    treated = pl.col("user") % 3 > 0
    rows = scored.rows.with_columns(
        experiment=pl.when(treated).then(pl.lit("bolder")).otherwise(pl.lit("Control")), price=1.0 + treated
    )
    arms = written(tmp_path, Scored(rows, scored.scores))[0]["experiments"]
    assert list(arms) == ["Control", "bolder"]
    bolder = arms["bolder"]
    clicks_per_page = rows.filter(treated)["click"].sum() / rows.filter(treated)["page"].n_unique()
    assert bolder["click_yield"]["value"] == pytest.approx(clicks_per_page)
    assert bolder["revenue_per_page"]["value"] == pytest.approx(2 * clicks_per_page)
    assert bolder["click_yield_lift"]["low"] < 0 < bolder["click_yield_lift"]["high"]
    assert 0.7 < bolder["revenue_lift"]["low"] < 1 < bolder["revenue_lift"]["high"]
    unpriced = written(tmp_path, Scored(rows.drop("price"), scored.scores))[0]["experiments"]
    assert unpriced["bolder"]["revenue_per_page"]["value"] is None


def test_a_folder_that_is_a_file_is_a_users_mistake(make_scored, tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(UserError, match="Cannot write"):
        written(tmp_path / "taken", make_scored(users=20))


def test_reports_import_no_slow_library():
    code = "import sys, clickwise.evaluation.report; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"sklearn", "scipy", "matplotlib", "numba"}.isdisjoint(modules)
