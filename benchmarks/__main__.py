"""scripts/bench. Each benchmark is a module with `HOSTS` and `measure(lab)`, which yields Figures."""

import argparse
import importlib
import os
import sys

from lab.control import Lab
from lab.system import LabError

NAMES = ("converge", "cli", "guardian", "reservation", "capacity")


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench", description="Run one benchmark, with the lab that it needs.")
    parser.add_argument("name", choices=NAMES)
    benchmark = importlib.import_module(f"benchmarks.{parser.parse_args().name}")
    lab = Lab()
    missed = False
    try:
        with lab.borrowed(benchmark.HOSTS):
            for figure in benchmark.measure(lab):
                print(figure, flush=True)
                missed |= not figure.met
    except LabError as error:
        sys.exit(str(error))
    finally:
        if os.geteuid() == 0 and not lab.hosts():
            lab.down()
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
