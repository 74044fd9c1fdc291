"""The samples in the README and the manual run. `make docs` checks the links.

A page's `python` and `pycon` blocks run in order in one namespace, on the simulator. A block that
can't run alone is fenced as `python fragment`, and is only parsed. What a page shows from
`docs/pictures` is what its samples draw.
"""

import ast
import doctest
import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")])
BLOCK = re.compile(r"^```(py[^\n]*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def text_of(page):
    return page.read_text("utf-8")


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(text_of(p))], ids=name_of)
def test_samples(simulator, own_operators, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = ModuleType("sample")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    text = text_of(page)
    for block in BLOCK.finditer(text):
        (kind, sample), line = block.groups(), text.count("\n", 0, block.start(2))
        assert kind in ("python", "python fragment", "pycon")
        if kind == "python fragment":
            ast.parse("\n" * line + sample, name_of(page))
        elif kind == "python":
            # A kernel's source must be in a file. Its lines have the page's numbers.
            file = tmp_path / f"{page.stem}_{line}.py"
            file.write_text("\n" * line + sample, "utf-8")
            exec(compile(text_of(file), str(file), "exec"), vars(module))
        else:
            test = doctest.DocTestParser().get_doctest(sample, {}, page.name, str(page), line)
            test.globs = vars(module)
            runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
            results = runner.run(test, clear_globs=False)
            assert results.attempted and not results.failed
    for name in re.findall(r"\]\(pictures/(.*?)\)", text):
        shown, drawn = ROOT / "docs" / "pictures" / name, tmp_path / name
        is_current = shown.exists() and text_of(shown) == text_of(drawn)
        assert is_current, f"copy {drawn} to {shown}"


@pytest.mark.parametrize("index", ["README.md", "zensical.toml"])
def test_every_page_is_listed(index):
    listed = set(re.findall(r"docs/([\w-]+\.md)", text_of(ROOT / index)))
    assert listed == {page.name for page in (ROOT / "docs").glob("*.md")}
