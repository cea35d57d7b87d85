import pytest

from lab.guest.cards import tree
from lab.guest.cards.driver import Driver, probe
from lab.guest.cards.shape import SHAPES, Shape


@pytest.mark.parametrize("name", sorted(path.stem for path in SHAPES.glob("*.json")))
def test_every_link_resolves_after_the_tree_is_moved(name, tmp_path):
    tree.write(Shape.named(name), tmp_path / "a", driver=Driver("580.95.05"))
    root = (tmp_path / "a").rename(tmp_path / "b")
    links = [path for path in root.rglob("*") if path.is_symlink()]
    assert links
    assert all(link.resolve(strict=True).is_relative_to(root) for link in links)


def test_nouveau_holds_a_bare_workstation_until_it_is_removed(tmp_path):
    machine = tree.write(Shape.named("workstation"), tmp_path)
    card = tmp_path / "sys/bus/pci/devices/0000:41:00.0"
    assert (card / "driver").resolve().name == "nouveau"
    assert sorted(path.name for path in (card / "iommu_group/devices").iterdir()) == ["0000:41:00.0", "0000:41:00.1"]
    assert not (tmp_path / "proc/driver/nvidia").exists()
    machine.remove_module("nouveau")
    assert not (card / "driver").is_symlink()
    assert machine.modules() == {}


@pytest.mark.parametrize(
    ("shape", "version", "open_modules", "works"),
    [
        ("pascal", "580.95.05", False, [True]),
        ("pascal", "550.163.01", True, []),
        ("pascal", "595.45.04", False, []),
        ("blackwell", "595.45.04", True, [True]),
        ("blackwell", "595.45.04", False, [False]),
        ("blackwell", "550.163.01", True, []),
    ],
)
def test_only_the_right_driver_drives_a_card(shape, version, open_modules, works):
    assert [card.works for card in probe(Shape.named(shape), Driver(version, open_modules), "lab")] == works
