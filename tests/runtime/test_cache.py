import pytest

from warploom.runtime import cache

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
