"""The samples in the manual print what it shows."""

import doctest
import re
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs" / "layouts.md"


def test_samples():
    samples = "\n".join(re.findall(r"```pycon\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL))
    test = doctest.DocTestParser().get_doctest(samples, {}, MANUAL.name, str(MANUAL), 0)
    results = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test)
    assert results.attempted > 0
    assert results.failed == 0
