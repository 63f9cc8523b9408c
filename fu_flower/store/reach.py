"""Which requests erase a version of the data, answered for all of a run's requests at once.

A set of requests is an integer with a bit for each, so one pass over the files serves them all.
"""

from collections.abc import Iterable
from functools import reduce
from operator import or_

from fu_flower.requests.request import Request
from fu_flower.requests.versions import DataVersion
from fu_flower.store.records import RunRecord


class Reach:
    """Gives each request of `record` a bit. With `together`, only those have one, which they share.

    It agrees with `RunRecord.erased_by`.
    """

    def __init__(self, record: RunRecord, together: Iterable[Request] | None = None) -> None:
        self._bits = {request.id: 1 << place for place, request in enumerate(record.requests)}
        if together is not None:
            self._bits = {request.id: 1 for request in together}
        self._by_client: dict[str, int] = {}
        self._by_rest: dict[tuple[str, str], int] = {}
        for request in reversed(record.requests):
            for client in (part.version.client for part in request.parts):
                self._by_rest[client, request.tag] = self._by_client.get(client, 0)
            for client in request.holders:
                self._by_client[client] = self._by_client.get(client, 0) | self.bits([request])

    def bits(self, requests: Iterable[Request]) -> int:
        """Return the set that holds `requests`."""
        return union(self._bits.get(request.id, 0) for request in requests)

    def of(self, versions: Iterable[DataVersion]) -> int:
        """Return the set of the requests that erase something in any of `versions`."""
        return union(map(self._of_version, versions))

    def includes(self, requests: int, request: Request) -> bool:
        """Return whether `request` is in a set."""
        return bool(requests & self.bits([request]))

    def _of_version(self, version: DataVersion) -> int:
        every = self._by_client.get(version.client, 0)
        return every if version.is_part else self._by_rest.get((version.client, version.tag), every)


class Tally:
    """Counts for each request how many of the added sets hold it."""

    def __init__(self) -> None:
        self._digits: list[int] = []  # The nth holds the nth binary digit of every count.

    def add(self, requests: int) -> None:
        """Add one to the count of each request in a set."""
        carry = requests
        for place, digit in enumerate(self._digits):
            self._digits[place], carry = digit ^ carry, digit & carry
        if carry:
            self._digits.append(carry)

    def count(self, bit: int) -> int:
        """Return the count of the request with this bit."""
        return sum(1 << place for place, digit in enumerate(self._digits) if digit & bit)


def union(sets: Iterable[int]) -> int:
    """Return the set of the requests that are in any of `sets`."""
    return reduce(or_, sets, 0)
