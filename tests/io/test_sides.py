from pathlib import Path
from random import Random

import polars as pl
import pytest

from clickwise.errors import UserError
from clickwise.io.reader import side_lookups
from clickwise.schema.config import LogConfig, SideTable

ADS = {"path": "ads.csv", "key": "ad_id"}
SHOWN = "time,page,user,ad\n900,p2,u,a\n100,p1,u,a\n100,p1,u,b\n"


def test_facts_are_joined_by_key_and_the_log_wins(read):
    Path("ads.csv").write_text("Ad ID;Title;size;clicks\n7;Boots;1,5;90\n007;Hats;2;80\n7;Boots;1,5;90\n")
    pl.DataFrame({"id": [1], "country": ["NA"]}).write_parquet("users.parquet")
    tables = [ADS, {"path": "users.parquet", "key": "user"}]
    frame = read("user,ad,title,click\n1,7,,0\n2,007,Caps,1\n1,8,,0\n", tables=tables, numeric=["size"])
    assert frame.select("title", "size", "country", "click").rows() == [
        ("Boots", 1.5, "NA", 0),
        ("Caps", 2, None, 1),
        (None, None, "NA", 0),
    ]
    [(key, facts)] = side_lookups(LogConfig(tables=(SideTable(**ADS),), numeric=("size",)))
    assert (key, facts.rows()) == ("ad", [("7", "Boots", 1.5), ("007", "Hats", 2)])


def test_conflicting_facts_are_refused(read):
    Path("ads.csv").write_text("ad,title\n7,Boots\n7,Hats\n")
    with pytest.raises(UserError, match="different rows for ad_id '7'"):
        read("ad,click\n7,1\n", tables=[ADS])


@pytest.mark.parametrize("memory", [2 << 30, 300])
@pytest.mark.parametrize("key", [["page", "ad"], ["user", "ad"]])
def test_a_click_goes_to_the_last_showing_before_it(read, key, memory):
    Path("clicks.csv").write_text("ts,page,user,ad,dwell\n950,p2,u,a,8\n905,p2,u,a,30\n99,p1,u,b,\n5,p9,x,a,1\n")
    frame = read(SHOWN, time_format="s", clicks={"path": "clicks.csv", "key": key}, options={"memory": memory})
    assert frame.select("page", "ad", "click", "click_time", "dwell").rows() == [
        ("p1", "a", 0, None, None),
        ("p1", "b", 1, 100 * 10**6, None),
        ("p2", "a", 1, 905 * 10**6, 30),
    ]


def test_clicks_by_a_key_that_is_no_role(read):
    Path("clicks.csv").write_text("impression_id\n2\n")
    frame = read("Impression ID,ad\n1,a\n2,a\n", clicks={"path": "clicks.csv", "key": "impression_id"})
    assert frame.drop("_row", "_opens_page").rows() == [("a", 0), ("a", 1)]


def test_a_click_that_fits_several_rows_is_refused(read):
    Path("clicks.csv").write_text("user,ad\nu,a\n")
    with pytest.raises(UserError, match="fits several impressions"):
        read(SHOWN, time_format="s", clicks={"path": "clicks.csv", "key": ["user", "ad"]})


def test_an_older_click_log_does_not_mark_later_rows_unclicked(read):
    Path("clicks.csv").write_text("page,ad\np0,a\n")
    assert "click" not in read(SHOWN, time_format="s", clicks={"path": "clicks.csv"}).columns
    with pytest.raises(UserError, match=r"No click in clicks.csv matches"):
        read(SHOWN, time_format="s", clicks={"path": "clicks.csv"}, options={"need": ["click"]})


@pytest.mark.parametrize("batch", [7, 1 << 16])
def test_clicks_are_joined_as_a_search_of_all_showings_would(read, monkeypatch, caplog, batch):
    monkeypatch.setattr("clickwise.io.sides._JOIN_ROWS", batch)
    random, start = Random(1), 1_700_000_000
    # Showings tie, and clicks repeat, come a little or far too early, or come days later.
    shown = sorted((start + 20 * random.randrange(40), random.randrange(60)) for _ in range(150))
    delays = [10 * random.randrange(-10, 90) for _ in range(200)] + [10**6] * 20
    clicks = [(start + delay, random.randrange(65), dwell) for dwell, delay in enumerate(delays)]
    expected, lost = {}, 0
    for time, ad, dwell in sorted(clicks, key=lambda click: click[0]):
        times = [at for at, other in shown if other == ad and at <= time + 60]
        if times:
            at = max((at for at in times if at <= time), default=times[0])
            expected.setdefault(shown.index((at, ad)), (max(time, at) * 10**6, dwell))
        lost += not times
    pl.DataFrame(clicks, ["time", "ad", "dwell"], orient="row").write_csv("clicks.csv")
    log = pl.DataFrame(shown, ["time", "ad"], orient="row").write_csv()
    frame = read(log, clicks={"path": "clicks.csv", "key": "ad"}).filter(click=1)
    assert {row: (time, dwell) for row, time, dwell in frame["_row", "click_time", "dwell"].rows()} == expected
    assert f"{lost} of {len(clicks)} clicks match no impression" in caplog.text


def test_a_click_without_a_time_yields_to_one_with(read):
    Path("clicks.csv").write_text("ts,page,ad,dwell\n,p1,a,1\n,p1,b,2\n150,p1,a,3\n,,b,4\n")
    frame = read(SHOWN, time_format="s", clicks={"path": "clicks.csv"})
    assert frame.select("click", "click_time", "dwell").rows() == [(1, 150 * 10**6, 3), (1, None, 2), (0, None, None)]
