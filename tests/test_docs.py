"""The manual points only at what exists."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_files_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
    for path in re.findall(r"[` ]((?:sw|hw|sim|synth|tests|benchmarks)/[\w/.]*\w)", text):
        assert (ROOT / path).exists(), path


def test_the_plan_names_real_tests():
    sources = "".join(f"{path.name}\n{path.read_text()}" for path in ROOT.glob("tests/**/test_*.py"))
    named = set(re.findall(r"\btest_\w+", (ROOT / "docs/testing.md").read_text()))
    assert named and named <= set(re.findall(r"\btest_\w+", sources))
