import multiprocessing
import os
from pathlib import Path

import pytest

from warploom.runtime import cache
from warploom.runtime.atomic_files import write_atomically

PARTS = [b"\0machine code", b"", b"log"]


def test_an_entry_comes_back_and_leaves_no_draft(cache_folder):
    key = cache.make_key("source")
    assert cache.load(key) is None
    cache.store(key, PARTS)
    assert cache.load(key) == PARTS
    assert [path.name for path in cache_folder.iterdir()] == [key]


def test_ingredients_do_not_run_together():
    assert cache.make_key("ab", "c") != cache.make_key("a", "bc")


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:32], lambda b: b[:-1], lambda b: b[:-1] + b"?", lambda b: b * 2],
)
def test_a_damaged_entry_is_a_miss(cache_folder, damage):
    cache.store("key", PARTS)
    entry = cache_folder / "key"
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.load("key") is None


def test_an_entry_under_another_name_is_a_miss(cache_folder):
    cache.store("key", PARTS)
    (cache_folder / "key").rename(cache_folder / "other")
    assert cache.load("other") is None


def test_a_folder_that_cannot_be_written_is_always_a_miss(cache_folder):
    cache_folder.write_text("a file is in the way")
    cache.store("key", PARTS)
    assert cache.load("key") is None


def test_the_default_folder_is_among_the_users_caches(monkeypatch, tmp_path):
    monkeypatch.delenv("WARPLOOM_CACHE_DIR")
    for variable in ("XDG_CACHE_HOME", "LOCALAPPDATA"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert cache.cache_folder() == tmp_path / "warploom"


def fill(names, size=960):
    """Store entries, which by default take 1000 bytes each."""
    keys = [cache.make_key(str(name)) for name in names]
    for key in keys:
        cache.store(key, [bytes(size)])
    return keys


def used_bytes():
    return sum(entry.size for entry in cache.entries())


def test_kinds_of_entry_do_not_collide():
    kernel, plan = cache.make_key("a"), cache.make_key("a", kind="plan")
    cache.store(plan, PARTS)
    assert (cache.contains(kernel), cache.contains(plan), cache.load(plan)) == (False, True, PARTS)
    assert [entry.kind for entry in cache.entries()] == ["plan"]


def test_the_least_recently_used_are_evicted(monkeypatch):
    monkeypatch.setenv("WARPLOOM_CACHE_MAX_SIZE", "8000")
    keys = fill(range(8))
    assert all(map(cache.contains, keys)) and cache.load(keys[0])
    keys += fill([8])
    assert [key for key in keys if not cache.contains(key)] == keys[1:3]


def test_the_limit_holds_without_a_scan_at_every_store(monkeypatch):
    monkeypatch.setenv("WARPLOOM_CACHE_MAX_SIZE", "600000")
    scans, entries = [], cache.entries
    monkeypatch.setattr(cache, "entries", lambda: scans.append(1) or entries())
    for batch in range(8):
        fill(range(100 * batch, 100 * batch + 100))
        assert sum(entry.size for entry in entries()) <= 600000
    assert len(scans) < 100


def test_only_entries_and_abandoned_drafts_are_evicted(cache_folder, monkeypatch):
    monkeypatch.setenv("WARPLOOM_CACHE_MAX_SIZE", "1000")
    abandoned, being_written = (cache_folder / f"{x * 64}.{'0' * 16}.draft" for x in "ab")
    others = [cache.tuning_folder() / "Card.json", cache_folder / "notes.txt"]
    for path in (abandoned, *others):
        write_atomically(path, bytes(5000))
        os.utime(path, (0, 0))
    being_written.touch()
    keys = fill("ab") + fill(["too large"], size=961)
    assert list(map(cache.contains, keys)) == [False, True, False]
    assert not abandoned.exists() and all(path.exists() for path in (being_written, *others))


def test_a_read_only_cache_still_serves(monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError

    (key,) = fill("a")
    with monkeypatch.context() as patch:  # Permissions would not stop a test that runs as root.
        for owner, name in (os, "utime"), (Path, "write_bytes"), (Path, "unlink"):
            patch.setattr(owner, name, refuse)
        (other,) = fill("b")
        assert cache.load(key) and not cache.contains(other)


def churn(rank):
    for key in fill(f"{rank} {number}" for number in range(40)):
        assert cache.load(key) in (None, [bytes(960)])


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_processes_evict_at_once(cache_folder, monkeypatch):
    monkeypatch.setenv("WARPLOOM_CACHE_MAX_SIZE", "20000")
    with multiprocessing.get_context("fork").Pool(4) as pool:
        pool.map(churn, range(4))
    assert 0 < used_bytes() <= 20000
    assert all(cache.load(path.name) for path in cache_folder.iterdir())


@pytest.mark.parametrize(
    ("text", "size"),
    [("", 1 << 30), ("0", 0), ("123", 123), ("1.5k", 1536), ("2 MiB", 2 << 20), ("3GB", 3 << 30)],
)
def test_the_limit_has_units(monkeypatch, text, size):
    monkeypatch.setenv("WARPLOOM_CACHE_MAX_SIZE", text)
    assert cache.max_bytes() == size


@pytest.mark.parametrize("text", ["-1", "lots", "1e9", "2X"])
def test_a_bad_limit_is_refused_by_name(monkeypatch, text):
    monkeypatch.setenv("WARPLOOM_CACHE_MAX_SIZE", text)
    with pytest.raises(ValueError, match="WARPLOOM_CACHE_MAX_SIZE must be a size"):
        fill("a")
