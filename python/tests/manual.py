"""The manual's pages, and the code in them."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    code: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def blocks(*languages):
    for page in PAGES:
        text = page.read_text()
        for found in FENCE.finditer(text):
            if found[1] in languages:
                yield Block(page, text.count("\n", 0, found.start(2)) + 1, found[2])


def prose(page):
    return FENCE.sub("", page.read_text())
