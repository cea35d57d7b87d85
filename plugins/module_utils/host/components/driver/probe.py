"""Asks the cards themselves, through nvidia-smi."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from ....base.pci_address import canonical
from ...engine.system import TIMED_OUT, Host, Result
from ...hardware.pci import Gpu

_QUERY = ("nvidia-smi", "--query-gpu=pci.bus_id,uuid,name", "--format=csv,noheader")


@dataclass(frozen=True)
class Answers:
    """By address: what the cards that answered said, and why each other one is silent."""

    cards: dict[str, dict[str, str]]
    silent: dict[str, str]


def ask(host: Host, gpus: Sequence[Gpu], seconds: float) -> Answers:
    """Takes at most twice `seconds`."""
    addresses = [gpu.address for gpu in gpus]
    found = _rows(host.run(*_QUERY, timeout=seconds))
    silent = {}
    # One lost or hung card spoils the query for all, so each of the rest is asked by itself.
    if rest := [address for address in addresses if address not in found]:
        with ThreadPoolExecutor(len(rest)) as pool:
            results = pool.map(lambda address: host.run(*_QUERY, f"--id={address}", timeout=seconds), rest)
        for address, result in zip(rest, results):
            found.update(_rows(result))
            if address not in found:
                silent[address] = f"no answer within {seconds:g} seconds" if result.code == TIMED_OUT else _why(result)
    return Answers({address: found[address] for address in addresses if address in found}, silent)


def await_answers(host: Host, gpus: Sequence[Gpu], seconds: float) -> Answers:
    """For a driver that has just been loaded."""
    deadline = time.monotonic() + seconds
    while (answers := ask(host, gpus, seconds)).silent and time.monotonic() + 1 < deadline:
        time.sleep(1)
    return answers


def _rows(result: Result) -> dict[str, dict[str, str]]:
    rows = ([field.strip() for field in line.split(",", 2)] for line in result.out.splitlines())
    # A sick card can still have a row, with an error in place of its UUID.
    return {
        address: {"address": address, "uuid": row[1], "name": row[2]}
        for row in rows
        if len(row) == 3 and (address := canonical(row[0])) and row[1].startswith("GPU-")
    }


def _why(result: Result) -> str:
    return " ".join(result.tail(3).split()).rstrip(".") or f"nvidia-smi ended with code {result.code}"
