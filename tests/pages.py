"""The examples in the docs, for tests to run."""

import re

from tests.helpers import ROOT


def blocks(page, language, heading=None):
    """The fenced blocks of a page, or of one of its sections."""
    text = (ROOT / page if page == "README.md" else ROOT / "docs" / page).read_text()
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
