"""Runs every Python block of the README and the manual. A page's blocks share one namespace."""

import re
import textwrap
from pathlib import Path

import pytest

from support import run_isolated

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

BLOCK = re.compile(
    r"(?P<skip>^ *<!-- not run: .+ -->\s*?)?^ *```(?:python|py)\n(?P<code>(?s:.*?))^ *```$",
    re.MULTILINE,
)


def runnable_blocks(text):
    """Each block, after enough blank lines that a traceback gives its place in the page."""
    return [
        "\n" * text.count("\n", 0, block.start("code")) + textwrap.dedent(block["code"])
        for block in BLOCK.finditer(text)
        if not block["skip"]
    ]


def run_page(path):
    # The real __main__, as for a user's script: compilers look a function's module up.
    import __main__

    for code in runnable_blocks(Path(path).read_text()):
        exec(compile(code, path, "exec"), vars(__main__))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if runnable_blocks(page.read_text())], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path):
    """Each page has its own process, since an example may patch or configure a framework."""
    run_isolated(run_page, str(page), cwd=tmp_path, timeout=600)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_blocks_are_found_and_only_marked_ones_skipped():
    page = textwrap.dedent("""\
        ```python
        first()

        second()
        ```
        <!-- not run: needs a GPU -->
        ```python
        skipped()
        ```
        ```sh
        make
        ```
        - In a list:
          ```python
          third()
          ```
    """)
    assert runnable_blocks(page) == ["\nfirst()\n\nsecond()\n", "\n" * 14 + "third()\n"]


def test_make_check_recipes_covers_every_recipe():
    from recipes import contests

    headings = re.findall(r"(?m)^### (.+)", contests.PAGE.read_text().partition("## Recipes")[2])
    assert list(contests.code_by_heading()) == headings
    assert {recipe.heading for recipe in contests.RECIPES} == set(headings)
