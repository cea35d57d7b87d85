"""Each of the guardian's files, as a real run leaves it, damaged in each way. A failure names the damage."""

import copy
import json
import random
import shutil

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian import mig_shapes, settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian import status as guardian_status
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import (
    CONFIG,
    POLICY,
    RECLAIMS,
    RUN_DIR,
    SHARING,
    STATE_DIR,
    STATUS,
    USERS,
    Settings,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.stored import COPY

from gpufleet.guardian.cluster.desired import Desired
from gpufleet.guardian.decide import records
from gpufleet.guardian.decide.decider import Decider
from gpufleet.guardian.hardware import cdi_spec
from gpufleet.guardian.owner import watcher
from gpufleet.guardian.store import Store
from tests.integration.guardian.test_owner import FIRST, SECOND, reclaim
from tests.promises import STORED
from tests.unit.guardian.model import HALVES, A, Model

OF_THIS_BOOT = f"{RUN_DIR}/cards.json"
TWICE = [RECLAIMS, watcher.LAST_GOOD, SHARING, mig_shapes.SHAPES, cdi_spec.SHARED_PART]
ODD_VALUES = [None, True, 0, -1, 1e300, float("nan"), "", "x", [], ["x"], [[]], {}, {"x": None}]


def places(value, path=()):
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, part in parts:
        yield (*path, key)
        yield from places(part, (*path, key))


def misshapen(document, dice, count):
    """Valid JSON, with one value replaced or removed. The version stays: another would be another release's file."""
    found = [place for place in places(document) if place != ("version",)]
    for *parents, key in (dice.choice(found) for _ in range(count)):
        changed = inner = copy.deepcopy(document)
        for parent in parents:
            inner = inner[parent]
        inner[key] = dice.choice(ODD_VALUES)
        if dice.random() < 0.2:
            del inner[key]
        yield json.dumps(changed).encode()


def damages(content, dice, count=12):
    """None stands for a file that is gone."""
    text = content.rstrip()
    yield from (None, b"", bytes(len(content)), dice.randbytes(64), b"[]", b"[" * 10**5, b'{"version":1}')
    yield from (b'{"version":1,"asked":[],"cuts":"x"}', b'{"version":"1"}', text + text)
    for _ in range(count):
        at = dice.randrange(len(b'{"version": 1,'), len(text))
        yield text[:at]
        yield text[:at] + bytes([text[at] ^ 1 << dice.randrange(8)]) + text[at + 1 :]
    yield from misshapen(json.loads(content), dice, count)


def put(host, path, content):
    if content is None:
        host.path(path).unlink(missing_ok=True)
    else:
        host.path(path).write_bytes(content)


@pytest.fixture
def files(machine, kubelet, until):
    """The owner has taken two cards: one by a reclaim, and one by a policy that a broken edit has since replaced."""
    machine.host.put(POLICY, f"version: 1\nkeep: [{SECOND}]")
    machine.start()
    until(lambda: kubelet.healthy)
    reclaim(machine, {machine.uuids[FIRST]: None})
    until(lambda: machine.states() == ["kept", "kept", "free", "free"])
    status = {path: machine.host.read_bytes(path) for path in (STATUS, USERS)}
    machine.stop()
    machine.host.put(POLICY, "keep: [")
    paths = [OF_THIS_BOOT, *TWICE, *(path + COPY for path in TWICE)]
    return status | {path: machine.host.read_bytes(path) for path in paths}


def known(host):
    """All that a guardian would start from."""
    owner = watcher.OwnerWatcher(host, list)
    owner._follow_reclaims()
    owner._follow_policy()
    owner._watch.close()
    lasting = {SHARING: records.sharing, mig_shapes.SHAPES: mig_shapes.cards_in}
    found = [Store(host.path(path), 1).load(build) for path, build in lasting.items()]
    shared = cdi_spec._remembered(host, Store(host.path(cdi_spec.SHARED_PART), 1), "550.163.01")
    return owner.terms, *found, shared


def test_no_damage_to_one_file_changes_what_the_guardian_starts_from(machine, files):
    host, dice = machine.host, random.Random(1)
    sound = known(host)
    assert None not in sound and (sound[0].policy.keep, sound[0].reclaims) == ((SECOND,), {machine.uuids[FIRST]: None})
    for path in (*TWICE, *(path + COPY for path in TWICE)):
        for damage in damages(files[path], dice):
            put(host, path, damage)
            assert known(host) == sound, (path, damage)
        put(host, path, files[path])


def test_damage_to_a_file_and_its_copy_lends_no_card_that_the_owner_had_taken(machine, files):
    host, dice = machine.host, random.Random(2)
    sound = known(host)[0]
    for path, part in ((RECLAIMS, "reclaims"), (watcher.LAST_GOOD, "policy")):
        for damage in filter(lambda content: content is not None, damages(files[path], dice)):
            put(host, path, damage)
            put(host, path + COPY, dice.choice([damage, None]))
            assert getattr(known(host)[0], part) in (None, getattr(sound, part)), (path, damage)


def test_a_damaged_file_of_this_boot_is_not_believed_and_is_written_anew(machine, files):
    host, dice = machine.host, random.Random(3)
    readers = {
        STATUS: lambda: guardian_status.read_status(host),
        USERS: lambda: guardian_status._load(host, USERS, guardian_status._USERS),
        OF_THIS_BOOT: lambda: Store(host.path(OF_THIS_BOOT), 1).load(records.of_this_boot),
    }
    for path, read in readers.items():
        put(host, path, files[path])
        writer, sound = Store(host.path(path), 1), read()
        writer.save(sound)
        for damage in damages(files[path], dice, 6):
            put(host, path, None)
            put(host, path, damage)
            assert read() is None or read().items() >= sound.items(), (path, damage)
            writer.save(sound)
            assert read() == sound
        host.path(path).unlink()
        host.path(path).mkdir()
        writer.save(sound)
        assert read() == sound


def test_a_record_without_a_checksum_is_either_refused_or_one_that_the_guardian_can_run_on(host):
    model, dice, taken = Model({A: HALVES}), random.Random(4), 0
    model.ask(mig_label="all-3g.20gb")
    sound = {
        records.sharing: {"asked": model.desired.record(), "cuts": model.decider.planner.record()},
        records.of_this_boot: model.decider.record(),
        mig_shapes.cards_in: {"cards": model.decider.shapes.record()},
    }
    host.put("/record")
    for build, document in sound.items():
        for damage in misshapen(json.loads(json.dumps({"version": 1, **document})), dice, 150):
            put(host, "/record", damage)
            if (found := Store(host.path("/record"), 1).load(build)) is not None:
                sharing, boot, shapes = (found if build is each else {} for each in sound)
                model.decider = Decider(Settings("gpu-1"), boot, sharing.get("cuts", {}), shapes)
                model.desired = Desired.from_record(sharing["asked"]) if sharing else Desired()
                model.run(2)
                assert model.view.sharing and model.view.labels, damage
                taken += 1
    assert taken > 20


def test_the_files_of_the_first_release_gain_their_copies(machine, kubelet, until):
    shutil.copytree(STORED / f"machine{STATE_DIR}", machine.host.path(STATE_DIR))
    machine.start()
    until(lambda: machine.states()[3:] == ["kept"] and all(machine.host.exists(path + COPY) for path in TWICE[:3]))
    assert "0000:c1:00.0" in machine.host.read(RECLAIMS + COPY)


def test_damaged_settings_give_way_to_their_copy(host):
    text = Settings("gpu-1", ignored_xids=(94,)).text()
    host.put(CONFIG + COPY, text)
    for damage in (None, b"", text[:40].encode(), b'{"version": 1, "node_name": []}'):
        put(host, CONFIG, damage)
        assert settings.read(host.path(CONFIG)).ignored_xids == (94,)
