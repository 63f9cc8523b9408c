"""A run together with its clients, as a command in the ServerApp has them."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from flwr.serverapp import Grid

from fu_flower.federation.directory import Hosts
from fu_flower.federation.router import ClientRouter
from fu_flower.federation.workers import Workers
from fu_flower.settings import Settings
from fu_flower.store.run import Run


@dataclass(frozen=True)
class Federation:
    """The `run`, the command's `settings`, Flower's `grid`, and the `router` to the clients."""

    run: Run
    settings: Settings
    grid: Grid
    router: ClientRouter

    @classmethod
    def of(cls, run: Run, settings: Settings, grid: Grid) -> "Federation":
        """Return the federation of a run, with a new router."""
        return cls(run, settings, grid, ClientRouter(settings, run.path, run))

    def using(self, settings: Settings) -> "Federation":
        """Return the same federation with other settings."""
        return replace(self, settings=settings)

    def in_state(self, run: Run) -> "Federation":
        """Return the same federation with another state of its run."""
        return replace(self, run=run, router=self.router.for_run(run))

    def wait_for(self, clients: Collection[str]) -> Hosts:
        """Give real sites `sites.patience` to connect, and return the nodes of each client."""
        return self.router.directory.wait_for(self.grid, clients if self.settings.is_remote else ())

    def workers(self) -> Workers:
        """Return the simulated nodes that can work apart."""
        return Workers(self.grid, self.router, self.settings, self.run.path)
