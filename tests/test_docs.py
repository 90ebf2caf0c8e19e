"""The manual's links and paths lead somewhere, and the tutorial's data and settings are valid."""

import csv
import re
import shlex
from pathlib import Path

import pytest

from nightschool.config.editing import edited

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FOLDERS = r"nightschool|flows|stages|tests|benchmarks|scripts|recipes|docs|\.ci"

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link within the repository."""
    for target in re.findall(r"\]\(([^)\s:]+)\)", prose(page)):
        file, _, anchor = target.partition("#")
        yield (page.parent / file).resolve() if file else page, anchor


@each_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


@each_page
def test_every_path_that_a_page_names_exists(page):
    # A path that holds a placeholder, such as <name> or NAME, is not matched.
    pattern = rf"(?<![\w/.-])(?:{FOLDERS})/[a-z\d_./-]*[a-z\d_/](?=[`\s:,)]|\.\s)"
    paths = re.findall(pattern, page.read_text(encoding="utf-8"))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_links_to_every_page():
    linked = {file for file, _ in links(ROOT / "README.md")}
    assert [page.name for page in ROOT.glob("docs/*.md") if page.resolve() not in linked] == []


def test_the_tutorial_makes_its_rows_and_serves_with_the_prompt_that_it_trains_with(capsys):
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    exec(re.search(r"> problems.csv <<'EOF'\n(.*?)EOF", page, re.S)[1], {})
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert f"{len(rows)} read" in page
    assert all(row["solution"].endswith(f"= {row['answer']}.") for row in rows)

    command = re.search(r"^nightschool set (.*)", page.replace("\\\n", ""), re.M)[1]
    params = edited(ROOT / "params.yaml", shlex.split(command))
    systems = set(re.findall(r'"role": "system", "content": "(.*?)"', page))
    assert systems == {re.search(r"system: (.*)", params)[1]}
