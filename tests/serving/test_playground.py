import signal

import polars as pl
import pytest

import clickwise
from clickwise.serving import Engine
from clickwise.serving.http.playground import LONGEST_DWELL, MAX_VISITS, Search, Visit, play
from tests.serving.conftest import Redis
from tests.serving.proxy import proxied
from tests.serving.traffic import wait_for

MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>'


@pytest.fixture(scope="module")
def query(early_log):
    return early_log["keyword"].mode().sort()[0]


@pytest.fixture(scope="module")
def catalogue(early_log, tmp_path_factory):
    """The ads of the log, and one whose every field is markup."""
    ads = early_log.select("ad", "campaign", "advertiser", "keyword", "title", "bid").unique("ad", keep="first")
    odd = pl.DataFrame({"ad": MARKUP, "advertiser": MARKUP, "keyword": MARKUP, "title": f"={MARKUP}", "bid": 1000.0})
    path = tmp_path_factory.mktemp("ads") / "ads.parquet"
    pl.concat([ads, odd], how="diagonal").write_parquet(path)
    return path


@pytest.fixture
def visit(browser):
    """Open a server's page. It must raise no error, break no rule of its policy, and load nothing from elsewhere."""
    faults = []
    with browser.new_context() as context:

        def visit(server, address=None):
            page, address = context.new_page(), address or str(server.http.base_url)
            page.on("pageerror", faults.append)
            page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
            page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
            page.goto(address)
            return page

        yield visit
    assert not faults


def wait_for_text(page, selector, text):
    page.locator(selector).filter(has_text=text).first.wait_for()


def search(page, query):
    page.get_by_label("Query").fill(query)
    page.keyboard.press("Enter")
    wait_for_text(page, "#heading", query)
    page.locator("#busy").wait_for(state="hidden")


def click(page, choice="At once"):
    page.locator("#ads .title").first.click()
    page.get_by_role("button", name=choice).click()


def test_clicks_move_the_next_page_and_nothing_real(start_server, model_path, catalogue, visit, query, tmp_path):
    server = start_server(model_path, "--ads", catalogue, "--data", tmp_path / "data").ready()
    request = {"user": "u1", "query": query, "time": "2026-03-15T00:00:00Z"}

    def real_state():
        counts = {name: n for name, n in server.metrics().items() if name.startswith(("events", "predicted", "actual"))}
        return counts, server.call("POST", "/v1/auction", request)["ads"]

    before, page = real_state(), visit(server)
    search(page, query)
    first = page.locator("#ads").inner_text()
    assert first.startswith("ML-1") and all(word in page.locator("#legend").inner_text() for word in ("ML-1", "SB-1"))
    amounts = page.locator("#ads td:nth-child(n+4)").all_inner_texts()
    assert len({len(amount.partition(".")[2]) for amount in amounts}) == 1

    after = {}
    for choice in ("At once", "After a good look"):
        title = page.locator("#ads .title").first.inner_text()
        click(page, choice)
        wait_for_text(page, "#clicked", f"“{title}”. Its pClick went from")
        assert ("off the page: " if choice == "At once" else "in slot ML-1") in page.locator("#clicked").inner_text()
        assert title in page.locator("#reasons").text_content()
        assert " from " in page.locator("#ads").inner_text()
        after[choice] = float(page.locator("#visits").inner_text().rpartition(" to ")[2].removesuffix("%"))
        page.get_by_role("button", name="Start over").click()
        page.get_by_text("Nothing yet").wait_for()
        assert page.locator("#ads").inner_text() == first
    assert after["At once"] < after["After a good look"]
    assert before[0] and real_state() == before

    page.set_viewport_size({"width": 390, "height": 800})
    page.get_by_text("Why each candidate").click()
    assert page.locator("th:visible").all_inner_texts() == [
        "Slot",
        "Ad",
        "pClick",
        "Bid",
        "Price",
        "Ad",
        "pClick",
        "Bid",
        "Reason",
    ]
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_slow_or_stopped_server_is_named_and_loses_no_click(start_server, model_path, catalogue, visit, query):
    server = start_server(model_path, "--ads", catalogue).ready()
    page = visit(server)
    search(page, query)
    server.process.send_signal(signal.SIGSTOP)
    click(page)
    wait_for_text(page, "#busy", "Asking")
    page.get_by_label("Query").fill("next")
    page.keyboard.press("Enter")
    server.process.send_signal(signal.SIGCONT)
    wait_for_text(page, "#heading", "next")
    assert "stayed 4 s" in page.locator("#visits li").first.inner_text()

    search(page, query)
    page.evaluate("() => { window.timeout = AbortSignal.timeout; AbortSignal.timeout = () => timeout(200) }")
    server.process.send_signal(signal.SIGSTOP)
    page.get_by_role("button", name="Start over").click()
    wait_for_text(page, "#error", "has not answered")
    page.evaluate("() => { AbortSignal.timeout = timeout }")
    server.process.send_signal(signal.SIGCONT)
    click(page, "After a good look")
    wait_for_text(page, "#visits", "stayed 120 s")

    server.kill()
    page.set_viewport_size({"width": 390, "height": 400})
    page.get_by_role("button", name="Start over").click()
    wait_for_text(page, "#error", "clickwise serve is running")
    assert page.evaluate("scrollY") > 0 and 0 <= page.locator("#error").bounding_box()["y"] < 400


def test_a_replica_behind_a_proxy_tells_what_changes(
    start_server, early_log, model_path, catalogue, visit, query, tmp_path, request
):
    clickwise.train(early_log.drop("dwell"), model="lr").save(tmp_path / "plain")
    (ads := pl.read_parquet(catalogue)).write_parquet(tmp_path / "ads.parquet")
    request.addfinalizer((redis := Redis(tmp_path)).kill)
    server = start_server(model_path, "--ads", "ads.parquet", "--redis", redis.url).ready()
    with proxied(server, "/ads/") as address:
        page = visit(server, address)
        search(page, query)
        server.swap(tmp_path / "plain")
        search(page, query)
        wait_for_text(page, "#notice", "new model")
        assert page.locator("#model").inner_text().startswith("lr ")

        title = page.locator("#ads .title").first.inner_text()
        page.locator("#ads .title").first.click()
        wait_for_text(page, "#clicked", title)
        assert page.locator("#landing").is_hidden() and "stayed" not in page.locator("#visits").inner_text()

        ads.filter(pl.col("title") != title).write_parquet(tmp_path / "ads.parquet")
        wait_for(lambda: "Reloaded" in server.output.read_text())
        search(page, query)
        wait_for_text(page, "#notice", "1 of your clicks no longer count")
        for _ in range(MAX_VISITS - 1):
            search(page, query)
        wait_for_text(page, "#notice", f"last {MAX_VISITS} pages count. Your click on “{title}” is now forgotten")


def test_text_stays_text_behind_a_token(start_server, model_path, catalogue, visit):
    server = start_server(model_path, "--ads", catalogue, CLICKWISE_TOKEN="for-clients").ready()
    assert server.http.post("/try/search", json={"query": "boots"}).status_code == 401
    page = visit(server)
    wait_for_text(page, "#error", "needs its token")
    page.get_by_label("Token").fill("a guess")
    page.keyboard.press("Enter")
    wait_for_text(page, "#error", "refused that token")
    page.get_by_label("Token").fill("for-clients")
    page.keyboard.press("Enter")
    wait_for_text(page, "#samples", MARKUP)
    search(page, f"={MARKUP}")
    page.get_by_role("button", name=f"={MARKUP}").click()
    wait_for_text(page, "#landed", MARKUP)
    page.get_by_role("button", name="At once").click()
    wait_for_text(page, "#visits", f"={MARKUP}clicked “={MARKUP}”")
    assert MARKUP in page.locator("#reasons").text_content()
    assert page.locator("main img, main script").count() == 0 and page.evaluate("window.ran") is None
    search(page, "???")
    assert page.locator("#heading").inner_text().startswith("No ads")
    wait_for_text(page, "#hint", "No keyword")

    too_long = {"query": "boots", "visits": [{"query": "boots"}] * (MAX_VISITS + 1)}
    refusal = server.http.post("/try/search", json=too_long, headers={"Authorization": "Bearer for-clients"})
    assert refusal.status_code == 422 and "visits" in refusal.json()["error"]


def test_a_server_without_ads_says_what_to_do(start_server, model_path, visit):
    page = visit(start_server(model_path).ready())
    wait_for_text(page, "#error", "--ads")
    assert page.get_by_label("Query").is_hidden()


def test_the_longest_game_is_repeatable_and_journals_nothing(model, catalogue, query, monkeypatch):
    for module in ("http.playground", "parser"):  # As with a model that was trained a moment ago.
        monkeypatch.setattr(f"clickwise.serving.{module}.now", lambda: model.cut_off)
    with Engine(model, ads=catalogue, randomize=1) as engine:
        position, first = engine.handler.online_model.position, play(engine.handler, Search(query))
        game = Search(query, (Visit(query, first["ads"][0]["ad"], LONGEST_DWELL),) * MAX_VISITS)
        assert play(engine.handler, game)["ads"] == play(engine.handler, game)["ads"] != first["ads"]
        assert (engine.handler.online_model.position, engine.handler.online_model.passes.scored) == (position, 0)
        assert not first["randomized"] and engine.auction({"query": query})["randomized"]


def test_a_model_without_time_can_be_played(early_log, catalogue, query):
    with Engine(clickwise.train(early_log.drop("time"), model="lr"), ads=catalogue) as engine:
        first = play(engine.handler, Search(query))["ads"][0]
        later = play(engine.handler, Search(query, (Visit(query, first["ad"], 120),)))["explain"]
        assert next(ad["pclick"] for ad in later if ad["ad"] == first["ad"]) != first["pclick"]
