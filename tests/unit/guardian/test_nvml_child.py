"""How the NVML child shares out its cards among threads."""

import threading

from gpufleet.guardian.hardware import nvml_child


class Card:
    def __init__(self, name, hung=False):
        self.name, self.readers, self.answers = name, set(), threading.Event()
        if not hung:
            self.answers.set()

    def read(self):
        self.readers.add(threading.current_thread())
        self.answers.wait()
        return self.name


def test_cards_that_answer_take_one_thread_and_one_message(monkeypatch):
    monkeypatch.setattr(nvml_child, "PATIENCE_SECONDS", 20)
    said, cards = [], [Card(name) for name in "abc"]
    readers = nvml_child.Readers(said.append)
    for _ in range(3):
        readers.read(cards)
    assert said == [{"answers": ["a", "b", "c"]}] * 3
    assert len(set.union(*(card.readers for card in cards))) == 1


def test_cards_that_hang_hold_up_no_other_and_each_answer_is_said_once(until, monkeypatch):
    monkeypatch.setattr(nvml_child, "PATIENCE_SECONDS", 0.01)
    said, cards = [], [Card(name, hung=name in "bd") for name in "abcde"]
    readers = nvml_child.Readers(lambda message: said.extend(message["answers"]))
    readers.read(cards)
    until(lambda: sorted(said) == list("ace"))
    readers.read(cards[::2])
    until(lambda: sorted(said) == list("aaccee"))
    for card in cards:
        card.answers.set()
    until(lambda: sorted(said) == list("aabccdee"))
