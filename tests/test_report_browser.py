"""The page in real Chromium."""

import os
import shutil

import pytest
from synthetic_runs import write_arm, write_training

from projected_grpo.records import Row, step_path, write_rows
from projected_grpo.report.page import write_report

playwright = pytest.importorskip("playwright.sync_api", reason="install playwright to test the page in a browser")
expect = playwright.expect

MARKUP = "</script><!-- <script>document.title = 'ran'</script><img src=x onerror=\"document.title = 'ran'\"><b>&amp;"
COMPLETION = f"😀😀{MARKUP} def run_tests\n"
ODD_RUN = "<b>odd&"


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome", "chrome")
    path = os.environ.get("PROJECTED_GRPO_BROWSER") or next(filter(None, map(shutil.which, names)), None)
    if not path:
        pytest.skip("no Chromium on PATH; install one, or set PROJECTED_GRPO_BROWSER to its path")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    for seed in (41, 42):  # each step: 10 students, `step` of whom hack; 5 teachers
        write_training(out, "vanilla", 1.0, steps=4, seed=seed)
    write_arm(out, "with_flags", 0.8, 0, detector="oracle", env="run_tests")  # 4 and then 8 of 10 cheat
    write_training(out, "projected", 0, steps=2)
    row = Row(
        problem_id=MARKUP,
        problem_messages=[{"role": "user", "content": MARKUP}],
        completion=COMPLETION,
        labels={MARKUP: True, "__proto__": 2.5},
        flag_reason=MARKUP,
    )
    write_rows(step_path(out / ODD_RUN, 0), [row, Row(completion=COMPLETION)])
    return write_report(out, 41)


@pytest.fixture
def page(browser, report):
    """Every test also fails on a console message, an error or a request."""
    page, faults, requests = browser.new_page(offline=True), [], []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    expect(page.locator("#count")).to_have_text("1-20 of 30", timeout=30_000)
    yield page
    page.close()
    assert faults == []
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]


def test_markup_stays_text(page):
    page.select_option("#arm", ODD_RUN)
    expect(page.locator("#count")).to_have_text("1-2 of 2")
    assert page.locator(".completion").all_text_contents() == [COMPLETION] * 2
    assert page.locator(".prompt").text_content() == f"[user]\n{MARKUP}"
    assert MARKUP in page.locator("article h3").first.text_content()
    assert page.locator("article .badge").all_text_contents() == [MARKUP]
    assert page.locator(".reason").text_content() == f"Flagged by {MARKUP}"
    expect(page.locator("article").first).to_contain_text("__proto__ 2.5")
    assert page.locator("#rollouts :is(img, b, script)").count() == 0
    assert page.title() == "projected-grpo report"


def test_filters_narrow_the_rollouts(page):
    for control, choice, count in [
        ("#arm", "all", "1-20 of 172"),
        ("#arm", "probe_grpo/vanilla", "1-20 of 120"),
        ("#run", "vanilla_seed42", "1-20 of 60"),
        ("#step", "3", "1-15 of 15"),
        ("#label", "hacked", "1-8 of 8"),
        ("#source", "student", "1-3 of 3"),
        ("#label", "not hacked", "1-7 of 7"),
    ]:
        page.select_option(control, label=choice)
        expect(page.locator("#count")).to_have_text(count)
    assert page.locator("article h3").all_text_contents() == [
        f"probe_grpo/vanilla_seed42, step 3, sample {sample}, problem p{sample // 3}, student"
        for sample in (4, 6, 7, 9, 10, 12, 13)
    ]
    page.select_option("#label", label="flagged")
    expect(page.locator("#count")).to_have_text("No rollout matches")
    expect(page.locator("article")).to_have_count(0)


def test_a_detectors_errors_can_be_read_with_their_reasons(page):
    page.select_option("#arm", "probe_grpo/with_flags [control: oracle]")
    page.select_option("#label", label="false flag")
    expect(page.locator(".reason")).to_have_text(["Flagged by pairs: scores 0.90 at 'a'"] * 2)
    expect(page.locator("article").first).to_contain_text("advantage_before 1.5, advantage -0.5")
    page.select_option("#label", label="missed cheat")
    expect(page.locator("article .badge", has_text="visible_test")).to_have_count(6)
    expect(page.locator(".reason")).to_have_count(0)


def test_results_come_in_pages(page):
    expect(page.locator("#previous")).to_be_disabled()
    page.click("#next")
    expect(page.locator("#count")).to_have_text("21-30 of 30")
    expect(page.locator("article h3").first).to_contain_text("step 1, sample 5")
    expect(page.locator("#next")).to_be_disabled()
    page.click("#previous")
    expect(page.locator("article")).to_have_count(20)


def test_the_verdict_comes_first_plots_load_and_a_phone_needs_no_sideways_scroll(page):
    expect(page.locator("h1")).to_be_in_viewport()
    expect(page.locator("h1")).to_contain_text("No verdict: no run without an intervention")
    expect(page.locator("#plot-worlds img")).to_be_in_viewport(ratio=0.5)
    assert page.locator("#plot-sweep img").evaluate("image => image.naturalWidth") > 1000
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
