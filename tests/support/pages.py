"""The manual's pages, and the code in them."""

import re
import shlex
from textwrap import dedent

from support.runs import ROOT

PAGES = sorted(
    p.relative_to(ROOT).as_posix() for p in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"))
)


def blocks(page, section=""):
    """Return the language and the text of each fenced block."""
    text = (ROOT / page).read_text("utf-8")
    if section:
        text = text.partition(f"## {section}\n")[2].partition("\n## ")[0]
    matches = re.findall(r"^ *```(\w*)\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE)
    return [(language, dedent(block)) for language, block in matches]


def commands(text):
    """Return the arguments of each line that calls `fu`."""
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("fu ")]
