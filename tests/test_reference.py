"""The site's reference has an entry that says something for every name in `surface.txt`."""

import re
import runpy
from pathlib import Path

import pytest
import surface

ROOT = Path(__file__).parents[1]
LISTED = surface.LISTING.read_text("utf-8").splitlines()


@pytest.fixture(scope="module")
def pages():
    module = runpy.run_path(str(ROOT / "docs" / "site" / "reference.py"))
    return module["Reference"]().pages()


def test_every_name_has_an_entry(pages):
    anchors = set(re.findall(r"\{#([\w.]+)\}", "".join(pages.values())))
    names = {re.match(r"[\w.]+", line)[0] for line in LISTED if line.startswith("warploom.")}
    assert sorted(names - anchors) == []


def test_every_function_class_and_method_has_a_docstring(pages):
    text = "".join(pages.values())
    described = {
        *re.findall(r"\{#([\w.]+)\}\n\n```python\n[^`]*```\n\n(?!#|Also:|Derives|Members:)", text),
        *re.findall(r"\{#([\w.]+)\}\n:   \S", text),
        *re.findall(r"\.md#[\w.]+\)\{#([\w.]+)\}", text),  # Its entry is under another name.
    }
    defined = [re.match(r"(warploom[\w.]+)(\(|: class)", line) for line in LISTED]
    names = {match[1] for match in defined if match and not match[1].endswith("__")}
    assert sorted(names - described) == []


def test_every_command_and_option_is_described(pages):
    sections = dict(re.findall(r"(?ms)^## `(.*?)`\n\n\S(.*?)(?=^## |\Z)", pages["commands"]))
    for line in LISTED:
        if line.startswith("$ ") and line[2:] not in sections:
            command, _, option = line[2:].rpartition(" ")
            assert re.search(rf"`{option}`.*\n:   (?!None)\S", sections[command]), line


def test_every_module_of_cutlass_is_listed(pages):
    for line in LISTED:
        if line.startswith("cutlass"):
            alias, source = line.split(" has all of ")
            assert re.search(rf"\| `{alias}` \|.*`{source}`", pages["warploom.compat"]), line


def test_the_site_lists_every_page(pages):
    listed = re.findall(r"docs/reference/([\w.]+)\.md", (ROOT / "zensical.toml").read_text("utf-8"))
    assert sorted(listed) == sorted(pages)
