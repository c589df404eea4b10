"""Every link in the given Markdown files leads to a file, and to the heading that it names."""

import re
import sys
from pathlib import Path

from snippets import FENCE

LINK = re.compile(r"\]\((?!\w+:)([^)\s#]*)(?:#([^)\s]+))?\)")
HEADING = re.compile(r"^#+ (.*)$", re.MULTILINE)


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    titles = HEADING.findall(prose(page).lower())
    return {re.sub(r"[^\w\- ]", "", title).replace(" ", "-") for title in titles}


def fault(page, name, anchor):
    target = page.parent / name if name else page
    if not target.exists():
        return f"{page}: there is no file {name}"
    if anchor and target.suffix == ".md" and anchor not in anchors(target):
        return f"{page}: {target} has no heading #{anchor}"
    return None


def main(pages):
    links = [(page, *link) for page in pages for link in LINK.findall(prose(page))]
    faults = [text for link in links if (text := fault(*link))]
    if faults or not links:
        sys.exit("\n".join([*faults, "error: a link is broken, or none was found"]))
    print(f"{len(links)} links lead somewhere")


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:] if argument.endswith(".md")])
