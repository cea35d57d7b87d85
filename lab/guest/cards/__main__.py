"""`python3 -m lab.guest.cards boot`, which a lab host runs early in each boot."""

import argparse

from lab.guest.cards.boot import boot

parser = argparse.ArgumentParser("lab.guest.cards")
parser.add_argument("action", choices=["boot"])
parser.parse_args()
boot()
