"""What the data had decided about a run's network before a request, until that is purged."""

from pathlib import Path

from fu_flower.models.architecture import Architecture
from fu_flower.requests.request import Request
from fu_flower.store.folder import RunFolder
from fu_flower.store.records import JsonFile


class DecidedInput(JsonFile):
    """A run's `classes`, and its network with the shape of its input.

    `redrawn` is as in the run's record, and so says which samples are used.
    """

    classes: list[str]
    architecture: Architecture
    redrawn: list[int] = []

    @classmethod
    def of(cls, run: RunFolder) -> "DecidedInput":
        """Return the run's as they are now."""
        record = run.record
        return cls(classes=record.classes, architecture=record.architecture, redrawn=record.redrawn)

    @classmethod
    def before(cls, run: RunFolder, request: Request) -> "DecidedInput":
        """Return those of the model before `request`."""
        return cls._first_kept(run, request, *run.record.requests[int(request.id) :])

    @classmethod
    def after(cls, run: RunFolder, request: Request) -> "DecidedInput":
        """Return those of a request's result."""
        return cls._first_kept(run, *run.record.requests[int(request.id) :])

    @classmethod
    def _first_kept(cls, run: RunFolder, *requests: Request) -> "DecidedInput":
        paths = (path for request in requests if (path := _path(run, request)).exists())
        return next(map(cls.read, paths), None) or cls.of(run)

    def keep(self, run: RunFolder, request: Request) -> None:
        """Store these as the ones before `request`."""
        path = _path(run, request)
        run.store.record(path.parent, "earlier classes and columns", request.to_forget)
        self.write(path)


def _path(run: RunFolder, request: Request) -> Path:
    return run.path / "requests" / request.id / "before" / "input.json"
