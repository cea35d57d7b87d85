import pytest

from gpufleet.guardian import store


@pytest.mark.parametrize("damage", [lambda path: path.write_text(""), lambda path: path.unlink()])
def test_damage_that_follows_a_write_at_once_is_mended(tmp_path, monkeypatch, damage):
    path, write = tmp_path / "sharing.json", store.write_twice
    kept = store.Store(path, 1, lasting=True)
    monkeypatch.setattr(store, "RETRY_SECONDS", 0)
    with monkeypatch.context() as racing:
        racing.setattr(store, "write_twice", lambda *arguments: (write(*arguments), damage(path)))
        kept.save({"cards": 2})
    kept.mend()
    assert '"cards"' in path.read_text()
