from pathlib import Path

import pytest
from runtime.conftest import cache_folder  # noqa: F401
from typer.testing import CliRunner

from warploom.cli import app
from warploom.runtime import cache
from warploom.runtime.atomic_files import write_atomically


def command(*words):
    return CliRunner().invoke(app, ["cache", *words], catch_exceptions=False)


@pytest.fixture
def folder():
    for source in "ab":
        cache.store(cache.make_key(source), [bytes(1 << 19)])
    cache.store(cache.make_key("a", kind="plan"), [bytes(1 << 19)])
    write_atomically(cache.tuning_folder() / "Card.json", b"{}")
    (cache.cache_folder() / "notes.txt").touch()
    return cache.cache_folder()


def files(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


def test_it_shows_each_kind_and_the_limit(folder, monkeypatch):
    monkeypatch.setenv("WARPLOOM_CACHE_MAX_SIZE", "2G")
    assert [" ".join(line.split()) for line in command().stdout.splitlines()[1:]] == [
        "kernels 2, 1.0 MiB",
        "plans 1, 0.5 MiB",
        "total 1.5 MiB of 2,048.0 MiB (WARPLOOM_CACHE_MAX_SIZE)",
        "tuned choices Card",
    ]
    assert str(folder) in command().stdout


def test_clearing_keeps_tuned_choices_unless_asked_and_other_files_always(folder):
    assert "removed 3 entries, 1.5 MiB" in command("clear").stdout
    assert files(folder) == ["Card.json", "notes.txt"]
    assert command("clear", "--tuned").exit_code == 0
    assert files(folder) == ["notes.txt"]


def test_a_cache_that_does_not_exist_is_empty_and_is_not_made():
    assert "0, 0.0 MiB" in command().stdout
    assert command("clear").exit_code == 0
    assert not cache.cache_folder().exists()


def test_what_goes_wrong_is_said(folder, monkeypatch):
    def refuse(path, missing_ok):
        raise PermissionError("read-only")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", refuse)
        patch.setenv("WARPLOOM_CACHE_MAX_SIZE", "plenty")
        shown, cleared = command(), command("clear")
    assert (shown.exit_code, cleared.exit_code) == (1, 1)
    assert "not 'plenty'" in shown.stderr
    assert "3 of 3 files can't be removed: read-only" in cleared.stderr
