"""A report in a real browser: on a phone, on paper, in the dark and in a notebook."""

import polars as pl
import pytest

from clickwise.evaluation.report import build_report
from clickwise.evaluation.scored import Scored

A4_WIDTH = 718  # In pixels, inside margins of a centimetre.
LONG = "search_results_page_above_the_fold_variant_"
# How far the furthest figure, chart text or table reaches past the page.
OVERHANG = """(selector) => Math.max(...[...document.querySelectorAll(selector)].map(each => {
    const box = each.getBoundingClientRect();
    return Math.max(box.right - innerWidth, -box.left);
}))"""
COLLISIONS = """() => [...document.querySelectorAll("figure svg")].flatMap(svg => {
    const boxes = [...svg.querySelectorAll("text")].map(text => [text.textContent, text.getBoundingClientRect()]);
    return boxes.filter(([, a], at) => boxes.slice(0, at).some(([, b]) =>
        a.left < b.right && b.left < a.right && Math.abs(a.top - b.top) < 10)).map(([text]) => text);
})"""
CONTRAST = """async png => {
    const image = await createImageBitmap(new Blob([new Uint8Array(png)]));
    const canvas = new OffscreenCanvas(image.width, image.height).getContext("2d");
    canvas.drawImage(image, 0, 0);
    const greens = canvas.getImageData(0, 0, image.width, image.height).data.filter((_, at) => at % 4 === 1);
    return Math.max(...greens) - Math.min(...greens);
}"""


@pytest.fixture
def report(make_scored):
    scored = make_scored(users=400)
    name = (
        pl.when(pl.col("page") % 20 == 0)
        .then(pl.lit("検索結果" * 30))
        .otherwise(pl.format(LONG + "{}", pl.col("page") % 20))
    )
    rows = scored.rows.with_columns(pl.col("time") * 20, placement=name, experiment=name)
    scores = {"W" * 90: scored.scores["good"], "poor": scored.scores["poor"]}
    return build_report(Scored(rows, scores), title=LONG * 3, baseline="poor")


def opened(browser, html, width=1200, **options):
    page = browser.new_page(viewport={"width": width, "height": 800}, **options)
    page.set_content(html)
    return page


@pytest.mark.parametrize("width", [390, 1200])
def test_charts_fit_with_whole_names_and_legible_text(browser, report, width):
    page = opened(browser, report.html(), width)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.evaluate(OVERHANG, "figure, figure text, figure span") <= 0 and page.evaluate(COLLISIONS) == []
    assert min(page.eval_on_selector_all("text", "all => all.map(t => t.getBoundingClientRect().height)")) >= 12
    assert min(page.eval_on_selector_all(".rows svg", "all => all.map(s => s.getBoundingClientRect().width)")) > 200
    assert {f"{LONG}{n}" for n in range(1, 20)} <= set(page.locator(".rows span").all_inner_texts())


def test_paper_shows_every_table_whole_and_coloured_legends(browser, report):
    page = opened(browser, report.html(), A4_WIDTH)
    visible = "all => all.every(table => table.checkVisibility())"
    assert not page.eval_on_selector_all("table", visible)
    page.emulate_media(media="print")
    assert page.eval_on_selector_all("table", visible) and page.evaluate(OVERHANG, "td, text") <= 0
    # Printers leave backgrounds out, and keep fills.
    fills = (
        page.locator(".legend").first.locator("circle").evaluate_all("all => all.map(c => getComputedStyle(c).fill)")
    )
    assert len(set(fills)) == len(fills) > 1


@pytest.mark.parametrize("forced", [False, True])
@pytest.mark.parametrize("mode", [{}, {"color_scheme": "dark"}, {"color_scheme": "dark", "forced_colors": "active"}])
def test_labels_stand_out_in_any_mode(browser, report, mode, forced):
    page = opened(browser, report.html(), **mode)
    page.context.new_cdp_session(page).send("Emulation.setAutoDarkModeOverride", {"enabled": forced})
    assert page.evaluate(CONTRAST, list(page.locator("text").first.screenshot())) > 80


def test_a_notebook_shows_it_and_keeps_its_own_style(browser, report):
    page = opened(browser, f"<h1>Notes</h1>{report._repr_html_()}")
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="Days").click()
    assert frame.locator("h2").first.inner_text() == report.verdict
    assert page.eval_on_selector("h1", "h => getComputedStyle(h).fontSize") == "32px"
