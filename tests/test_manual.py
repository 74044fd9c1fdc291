"""The whole programs in the README and the manual run, and check themselves."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "docs/language.md"])
def test_samples(simulator, page, tmp_path):
    samples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert any("assert" in sample for sample in samples)
    for sample in samples:
        (tmp_path / "sample.py").write_text(sample, "utf-8")
        runpy.run_path(str(tmp_path / "sample.py"))


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text("utf-8")))
    assert listed == {page.name for page in (ROOT / "docs").glob("*.md")}
