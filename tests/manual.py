"""The manual's examples, so that tests use them as they are written."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def section(page, heading=None):
    """A page's text or, given a heading, all up to the next one of its rank or higher."""
    text = (DOCS / page).read_text(encoding="utf-8")
    if heading is None:
        return text
    found = re.search(rf"^(##+) {re.escape(heading)}\n", text, re.MULTILINE)
    assert found, f"{page} has no heading {heading!r}"
    return re.split(rf"^#{{2,{len(found[1])}}} ", text[found.end() :], flags=re.MULTILINE)[0]


def examples(page, language, heading=None):
    """The code blocks in one language."""
    found = re.findall(rf"```{language}\n(.*?)```", section(page, heading), re.DOTALL)
    assert found, f"{page} has no example in {language}"
    return found
