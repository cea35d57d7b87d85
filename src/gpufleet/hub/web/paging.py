"""One page of a long list."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Pager(NamedTuple):
    number: int
    size: int
    total: int

    @classmethod
    def of(cls, typed: str | None, size: int, total: int) -> "Pager":
        """Rows come and go under an open page, so a number past the end means the last page."""
        wanted = int(typed) if typed and typed.isascii() and typed.isdecimal() and len(typed) < 9 else 1
        return cls(max(1, min(wanted, -(-total // size))), size, total)

    @property
    def pages(self) -> int:
        return max(1, -(-self.total // self.size))

    @property
    def start(self) -> int:
        return (self.number - 1) * self.size

    @property
    def end(self) -> int:
        return min(self.start + self.size, self.total)

    def cut(self, rows: Sequence[T]) -> Sequence[T]:
        return rows[self.start : self.end]
