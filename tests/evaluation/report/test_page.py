"""The report in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from nightschool.core.records import amend_manifest
from nightschool.data.tables import read_rows
from nightschool.evaluation.failures import group_failures

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")

pytestmark = [
    pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH"),
    pytest.mark.xdist_group("browser"),
]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        options = ["--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=options)


@pytest.fixture
def opened(browser):
    """Opens a run's report, which must ask for no other file and raise no error."""
    incidents = []

    def open_report(run, width=1200, **options):
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True, **options)
        address = (run.root / "reports/report.html").as_uri()
        page.on("request", lambda request: request.url == address or incidents.append(request.url))
        for event in ("console", "pageerror"):
            page.on(event, lambda incident: incidents.append(str(incident)))
        page.goto(address)
        return page

    yield open_report
    assert incidents == []


def questions(page):
    return page.locator(".problems summary:visible").all_text_contents()


def test_it_opens_with_the_verdict_and_has_every_chart(opened, first_report):
    page, models = opened(first_report), first_report.json()["models"]
    sft, verdict = models["sft"], page.inner_text("h1")
    assert f"solves {sft['accuracy']:.1%} of {sft['n']} test problems" in verdict
    assert f"from {models['base']['accuracy']:.1%}" in verdict
    assert page.locator("figcaption").all_inner_texts() == [
        *("Accuracy against tokens", "Accuracy against size"),
        *("pass@k", "Majority vote", "Thinking again", "sft: loss"),
    ]
    counts = first_report.json("artifacts/curate/manifest.json")["counts"]
    assert page.locator("#funnel b").all_inner_texts()[2:4] == ["146", str(counts["train"])]
    passed = [
        row["correct"]
        for row in read_rows(first_report.root / "artifacts/difficulty/difficulty.parquet")
    ]
    assert page.locator("#histogram b").all_inner_texts() == [
        str(passed.count(n)) for n in range(5)
    ]
    assert "evaluate@sft" in page.inner_text("#time")
    assert "other" in page.inner_text("[data-kind=unseen_sources]")


def test_a_dot_is_drawn_where_its_axis_says(opened, first_report):
    chart = opened(first_report).locator("figure", has_text="Accuracy against size")

    def height(element):
        box = element.bounding_box()
        return box["y"] + box["height"] / 2

    ticks = chart.locator("text.up")
    zero, top = height(ticks.first), height(ticks.last)
    share = (zero - height(chart.locator("circle.final"))) / (zero - top)
    read_off = share * float(ticks.last.text_content().rstrip("%")) / 100
    assert read_off == pytest.approx(first_report.json()["models"]["sft"]["accuracy"], abs=0.01)


def test_problems_are_listed_by_what_changed_and_can_be_searched(opened, first_report):
    page = opened(first_report)
    base, sft = (
        read_rows(first_report.root / f"artifacts/evaluate/{model}/answers.parquet")
        for model in ("base", "sft")
    )
    pairs = [(old, new) for old, new in zip(base, sft, strict=True) if old["split"] == "test"]
    fixed = [(old, new) for old, new in pairs if new["correct"] > old["correct"]]
    assert questions(page) == [old["question"] for old, _ in fixed]
    left, right = page.locator(".problems pre:visible").all()
    assert [left.text_content(), right.text_content()] == [row["response"] for row in fixed[0]]
    assert left.bounding_box()["y"] == pytest.approx(right.bounding_box()["y"], abs=30)

    page.fill("#search", "ODD sums")
    odd = [old["question"] for old, _ in fixed if (old["tags"], old["source"]) == (["odd"], "sums")]
    assert questions(page) == odd
    assert page.inner_text("label:has-text('Fixed') b") == str(len(odd))
    page.fill("#search", "")
    page.click("label:has-text('Broken')")
    assert questions(page) == [
        old["question"] for old, new in pairs if new["correct"] < old["correct"]
    ]


def test_dev_figures_and_the_reasons_for_failures_are_shown(opened, first_report):
    page, dev = opened(first_report), first_report.json()["dev"]
    shown = [cell.split()[0] for cell in page.locator("td.dev").all_inner_texts()]
    assert shown == [f"{each['accuracy']:.1%}" for each in dev.values()]
    assert f"{dev['base']['n']} dev problems" in page.inner_text("#dev")

    rows = read_rows(first_report.root / "artifacts/evaluate/sft/answers.parquet")
    rows = [row for row in rows if row["split"] == "test"]
    groups = group_failures(rows)
    assert page.locator(".reason:visible").all_inner_texts() == [each.reason for each in groups]
    counts = page.locator(".reasons summary b:visible").all_inner_texts()
    assert sum(map(int, counts)) == sum(not row["correct"] for row in rows)
    page.locator(".reason:visible").first.click()
    examples = [rows[place]["response"] for place in groups[0].places[:2]]
    assert page.locator(".reasons pre:visible").all_text_contents() == examples


def test_sfts_checks_on_dev_are_drawn_with_the_step_that_was_kept(opened, run):
    history = [{"step": step, "loss": 1 / step} for step in range(1, 7)]
    for record, accuracy in zip(history[1::2], (0.2, 0.6, 0.4), strict=True):
        record |= {"dev_loss": 1 - accuracy, "dev_accuracy": accuracy}
    amend_manifest(run.workspace.artifacts("sft"), history=history, kept_step=4)
    run("report")

    page = opened(run)
    assert "SFT kept the weights of step 4" in page.inner_text("#training")
    loss, accuracy = page.locator("#training figure").all()
    for chart, tip in ((loss, "step 4: 0.4"), (accuracy, "step 4: 60.0%")):
        dot = chart.locator("circle", has_text=tip)
        assert chart.locator("line.kept").get_attribute("x1") == dot.get_attribute("cx")


def test_without_scripts_every_list_is_shown(opened, first_report):
    page = opened(first_report, java_script_enabled=False)
    assert page.locator(".problems:visible").count() >= 3
    assert not page.is_visible("#search")


def test_text_stays_text(opened, run):
    markup = run.markup
    candidates = [{"name": markup, "dev_accuracy": 0.5, "mean_tokens": 9.0, "bytes": 1}]
    amend_manifest(run.workspace.artifacts("merge"), candidates=candidates, chosen=markup)
    history = [{"step": 1, "reward": -0.5}, {"step": 2, "reward": 0.5, "entropy": 1.0}]
    dev = [{"step": 0, "accuracy": 0.25}, {"step": 2, "accuracy": 0.5}]
    amend_manifest(
        run.workspace.artifacts("rl"), warnings=[markup], history=history, dev=dev, kept_step=2
    )
    run("report")

    page = opened(run)
    page.fill("#search", "<script>")
    page.click("label:has-text('Still wrong')")
    assert questions(page) == [markup]
    for part in (".notice", "[data-kind=tags]", "[data-kind=benchmarks]", "#training table"):
        assert markup in page.text_content(part)
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    assert page.title().startswith("Nightschool report")
    titles = page.locator("#training figcaption").all_inner_texts()
    assert titles == ["sft: loss", "rl: reward", "rl: accuracy", "rl: entropy"]


@pytest.mark.parametrize("width", [340, 768, 1600])
def test_nothing_spills_off_the_side(width, opened, first_report):
    page = opened(first_report, width)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_run_with_only_the_base_model_has_a_report(opened, run):
    run("difficulty sft evaluate@sft report", "sft.enabled=false", "difficulty.enabled=false")
    page = opened(run)
    assert "no stage made another" in page.inner_text("h1")
    assert "measured none" in page.inner_text("#histogram")
