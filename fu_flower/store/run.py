"""The run that the public functions take and return."""

from typing import Any

from fu_flower.store.folder import RunFolder
from fu_flower.store.status import status


class Run(RunFolder):
    """A run folder that can also describe its state. Get one with `Run.open(path)`."""

    def status(self) -> dict[str, Any]:
        """Describe the current model, the clients and the erasure requests.

        Returns:
            What `fu status --json` prints.

        Raises:
            BadInput: A file of the run is damaged, or a newer release wrote it.
        """
        return status(self)
