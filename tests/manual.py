"""The code blocks of the manual."""

import re

from tests.commands import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    """Each block's language and text. Tests run those in `bash` and `python`, and compose those in `sh`."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S)


def shell_lines(page, language="bash"):
    return [line for kind, text in blocks(page) if kind == language for line in text.splitlines()]


def shortened(line, overrides):
    """The command with more overrides, which go inside a quoted `--wrap`."""
    quote = "'" if "--wrap" in line else ""
    return " ".join([line.removesuffix(quote), *(f'"{item}"' for item in overrides)]) + quote
