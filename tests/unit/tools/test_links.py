"""Every link in the Markdown, and every page that another file names, leads somewhere."""

import os
import re
from collections import Counter
from functools import cache
from pathlib import Path

from tools.sources import ROOT

NOT_OURS = {"build", "dist", "venv", "shared", "__pycache__"}
# The samples are never edited, and the other two files make up pages of their own.
EXEMPT = ("tests/promises/stored/", "tests/unit/tools/test_links.py", "tests/unit/tools/test_generator.py")
LINK = re.compile(r"(?:\]\(|^\[[^]]+\]: +)(?!\w+:)([^)#\s]*)#?([^)\s]*)", re.MULTILINE)
MENTION = re.compile(r"(?<![\w/.-])(docs/[\w/-]+\.(?:md|png))(?:#([\w-]+))?")


def files(root):
    for folder, children, names in os.walk(root):
        children[:] = [name for name in children if name not in NOT_OURS and (name == ".ci" or name[0] != ".")]
        paths = (Path(folder, name) for name in names)
        yield from (path for path in paths if path.is_file() and not str(path.relative_to(root)).startswith(EXEMPT))


@cache
def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


@cache
def anchors(page):
    """As GitHub makes them: a heading that comes again gets a number."""
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    slugs = Counter(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)
    return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}


def links(page):
    """Each target, with its anchor. What is set as code is no link."""
    text = re.sub(r"`[^`\n]*`", "code", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in LINK.findall(text)]


def broken(root):
    for file in files(root):
        named = [(root / path, anchor) for path, anchor in MENTION.findall(file.read_text(errors="replace"))]
        for target, anchor in named + (links(file) if file.suffix == ".md" else []):
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield f"{file.relative_to(root)}: {os.path.relpath(target, root)}#{anchor}".rstrip("#")


def test_every_link_and_mention_finds_its_file_and_heading():
    assert list(broken(ROOT.resolve())) == []


def test_the_index_lists_every_page():
    index = ROOT.resolve() / "docs/README.md"
    assert set(index.parent.rglob("*.md")) - {target for target, _ in links(index)} == {index}


def test_what_leads_nowhere_is_found(tmp_path):
    (tmp_path / "docs/use").mkdir(parents=True)
    page = "# A `b`\n[ok](#a-b) [ok](../../tool.py) [x](#c) [x](gone.md) `[no](link.md)`\n```\n# c\n```\n[x]: lost.md\n"
    (tmp_path / "docs/use/page.md").write_text(page)
    (tmp_path / "tool.py").write_text("# See docs/use/page.md#a-b, docs/use/page.md#d and docs/page.md.")
    assert sorted(broken(tmp_path.resolve())) == [
        "docs/use/page.md: docs/use/gone.md",
        "docs/use/page.md: docs/use/lost.md",
        "docs/use/page.md: docs/use/page.md#c",
        "tool.py: docs/page.md",
        "tool.py: docs/use/page.md#d",
    ]
