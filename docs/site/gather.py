"""Gathers the site's pages in `build/pages`, where `make docs` has Zensical build them.

They keep their places in the repository, so one link serves both. A source file that a page links
to becomes a page itself, and a public name in backticks becomes a link to the reference.
"""

import os
import re
import shutil
from collections import defaultdict
from pathlib import Path

from reference import Reference

ROOT = Path(__file__).parents[2]
PAGES = ROOT / "build" / "pages"
INDEX = Path("docs/reference.md")
LANGUAGES = {".py": "python", ".c": "c", ".h": "c"}
# In both patterns, group 2 is what is sought. The other alternatives step over what must not match.
FENCE = r"(?ms)^(`{3,}).*?^\1"
LINK = re.compile(FENCE + r"|`[^`]+`|\]\(([\w./-]+)\)")
HEADING_LINK_OR_ANCHOR = r"^#[^\n]*|\[[^\]\n]*\]\(|`[^`\n]+`\{"
NAME = re.compile(rf"{FENCE}|{HEADING_LINK_OR_ANCHOR}|`([\w.]+)(?:\([^`]*)?`|`[^`]+`")


def path_of(title):
    return INDEX.with_suffix("") / f"{title}.md"


def targets_of(reference):
    """Map each ending of a name, such as `arch.thread_idx`, to its entry if it has only one."""
    found = defaultdict(set)
    for name, first in reference.first_names.items():
        parts = name.split(".")
        for start in range(2 if parts[1] == "compat" else len(parts)):
            found[".".join(parts[start:])].add((path_of(reference.page_of(first)), first))
    # A plain word in backticks is more often the name of a parameter.
    telling = {ending for ending in found if re.search(r"[._]|[A-Z]\w\w\w", ending)}
    return {ending: found[ending].pop() for ending in telling if len(found[ending]) == 1}


def link_names(text, page, targets):
    def linked(match):
        if match[2] not in targets:
            return match[0]
        path, anchor = targets[match[2]]
        return f"[{match[0]}]({os.path.relpath(path, page.parent)}#{anchor}){{.name}}"

    return NAME.sub(linked, text)


def link_sources(text, page):
    """Write a page for each source file that `text` links to, and point the links at those."""

    def linked(match):
        target = match[2]
        if not target or target.endswith((".md", ".svg")):  # Zensical checks only these links.
            return match[0]
        source = Path(os.path.normpath(page.parent / target))
        if not (ROOT / source).is_file():
            raise SystemExit(f"{page} links to {source}, which is not a file")
        header = "" if source.parts[0] == "examples" else "---\nsearch: {exclude: true}\n---\n"
        code = (
            f"````{LANGUAGES.get(source.suffix, 'text')}\n{(ROOT / source).read_text('utf-8')}````"
        )
        write(f"{source}.md", f"{header}# {source.as_posix()}\n\n{code}\n")
        return f"]({target}.md)"

    return LINK.sub(linked, text)


def write(path, text):
    (PAGES / path).parent.mkdir(parents=True, exist_ok=True)
    (PAGES / path).write_text(text, "utf-8")


def main():
    shutil.rmtree(PAGES, ignore_errors=True)
    written = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")]
    pages = {path.relative_to(ROOT): path.read_text("utf-8") for path in written}
    reference = Reference()
    pages[INDEX] += "\n| Page | Contents |\n|---|---|\n"
    for title, text in reference.pages().items():
        pages[path_of(title)] = text
        pages[INDEX] += f"| [{title}](reference/{title}.md) | {reference.summary(title)} |\n"

    targets = targets_of(reference)
    for page, text in pages.items():
        text = link_names(link_sources(text, page), page, targets)
        write(page, text.replace("```python fragment\n", "```python\n"))
    for path in (*ROOT.glob("docs/**/*.svg"), *ROOT.glob("docs/**/*.css")):
        write(path.relative_to(ROOT), path.read_text("utf-8"))


if __name__ == "__main__":
    main()
