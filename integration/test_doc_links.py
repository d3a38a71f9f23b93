"""Every relative link in the manual leads to a file, and every anchor to a heading."""

import re

import pytest

from harness import tools

README = tools.ROOT / "README.md"
DOCS = sorted((tools.ROOT / "docs").glob("*.md"))


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them: in lower case, without punctuation, and with hyphens for spaces."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    return [link for link in re.findall(r"\]\(([^)]*)\)", prose(page)) if "://" not in link]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize(
    "page", [README, tools.ROOT / "CHANGELOG.md", *DOCS], ids=lambda page: page.name
)
def test_links_resolve(page):
    assert [link for link in relative_links(page) if not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in DOCS} <= set(relative_links(README))
