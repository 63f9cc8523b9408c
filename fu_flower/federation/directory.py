"""Finding out which node hosts which client, and checking what the nodes claim."""

import time
from collections.abc import Collection

from flwr.serverapp import Grid

from fu_flower.engine.gpus import has_usable_gpu
from fu_flower.federation.protocol import ROSTER, Instruction, Roster
from fu_flower.federation.transport import POLL_SECONDS, build_messages, read_reply, stream_replies
from fu_flower.settings import Settings
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.progress import log

Hosts = dict[str, list[int]]


class Directory:
    """Keeps track of the clients that each node hosts.

    A site that was registered under a name hosts that client. Any other node is asked once, and
    if it does not reply, again at the next call of `hosts`.
    `known` holds the run's clients, if it has any yet. Simulated nodes then need not open the data
    to say whom they host.
    """

    def __init__(self, settings: Settings, known: Collection[str]) -> None:
        self._settings = settings
        self._known = list(known)
        self._rosters: dict[int, Roster] = {}
        self._online: set[int] = set()
        self._given_up: set[str] = set()

    @property
    def patience(self) -> float:
        """The seconds that a site has to return when it drops out. Only a full quorum waits."""
        insists = self._settings.is_remote and self._settings.train.quorum == 1
        return self._settings.sites.patience if insists else 0

    def is_simulated(self, node: int) -> bool:
        """Whether `node` is one of a simulation's, which all host every client."""
        return self._rosters[node].simulated_nodes > 0

    def hosts(self, grid: Grid) -> Hosts:
        """Return the connected nodes of each client, once all of a simulation's are there."""
        deadline = time.monotonic() + self._settings.train.deadline
        while True:
            online = self._connected(grid)
            if self._settings.is_remote:
                self._rosters |= {n: Roster(clients=[name]) for n, name in online.items() if name}
            unknown = {node: name for node, name in online.items() if node not in self._rosters}
            self._ask_rosters(grid, unknown)
            expected = max((roster.simulated_nodes for roster in self._rosters.values()), default=1)
            if self._settings.is_remote or len(self._rosters) >= expected:
                return self._by_client(self._in_use(sorted(online.keys() & self._rosters.keys())))
            if time.monotonic() > deadline:
                raise RunFailed("No nodes connected within train.deadline. Check that they run.")
            time.sleep(POLL_SECONDS)

    def wait_for(self, grid: Grid, clients: Collection[str], count: int = 0) -> Hosts:
        """Give `clients`, and `count` clients in all, `sites.patience` seconds to connect.

        A command waits for a client only once.
        """
        deadline, hosts = time.monotonic() + self._settings.sites.patience, self.hosts(grid)
        clients = [client for client in clients if client not in self._given_up]
        while (len(hosts) < count or set(clients) - hosts.keys()) and time.monotonic() < deadline:
            missing = ", ".join(client for client in clients if client not in hosts)
            log.info("Waiting for sites to connect: %s", missing or f"{len(hosts)} of {count} have")
            time.sleep(1)
            hosts = self.hosts(grid)
        self._given_up |= set(clients) - hosts.keys()
        return hosts

    def add_simulated(self, clients: Collection[str]) -> None:
        """Note that every simulated node hosts these new clients too."""
        self._known += clients
        for node in filter(self.is_simulated, self._rosters):
            self._rosters[node].clients += clients

    def workers(self, grid: Grid) -> dict[int, Roster]:
        """Return the simulated nodes that can work at the same time."""
        self.hosts(grid)
        nodes = self._in_use(sorted(filter(self.is_simulated, self._rosters)))
        return {node: self._rosters[node] for node in nodes}

    def _connected(self, grid: Grid) -> dict[int, str]:
        """Return each connected node's name, once any that has dropped out has had its time."""
        deadline = time.monotonic() + self.patience
        while True:
            online = {node.node_id: node.name for node in grid.get_nodes()}
            if self._online <= online.keys() or time.monotonic() >= deadline:
                self._online = set(online)
                return online
            time.sleep(1)

    def _in_use(self, nodes: list[int]) -> list[int]:
        """Return no more simulated nodes than there are actors, since work for more would queue."""
        if not (nodes and self.is_simulated(nodes[0])):
            return nodes
        return nodes[: self._rosters[nodes[0]].workers]

    def _by_client(self, nodes: list[int]) -> Hosts:
        hosts: Hosts = {}
        for node in nodes:
            for client in self._rosters[node].clients:
                hosts.setdefault(client, []).append(node)
                if len(hosts[client]) > 1 and not self.is_simulated(node):
                    raise RunFailed(
                        f"The nodes {' and '.join(map(str, hosts[client]))} both claim to be the "
                        f"site {client}. Stop one, or register each node under its site's name."
                    )
        return hosts

    def _ask_rosters(self, grid: Grid, names: dict[int, str]) -> None:
        if not names:
            return
        instruction = Instruction(
            settings=self._settings, clients=[] if self._settings.is_remote else self._known
        )
        messages = build_messages(
            ROSTER, ((instruction, n) for n in names), self._settings.train.deadline
        )
        replies = stream_replies(grid, messages, self._settings.train.deadline)
        by_node = {reply.metadata.src_node_id: reply for reply in replies}
        for node, name in names.items():
            try:
                roster = read_reply(ROSTER, by_node.get(node))
                for cause in roster.failures.values():
                    raise (BadInput if roster.bad_input else RunFailed)(cause)
            except (BadInput, RunFailed) as error:
                if not self._settings.is_remote:
                    raise
                log.warning("The site %s takes no part: %s", name or node, error)
            else:
                self._rosters[node] = self._verified(roster, name)
        wants_gpu = self._settings.device == "auto" and not self._settings.is_remote
        has_gpu = wants_gpu and has_usable_gpu()
        if has_gpu and not any(roster.has_gpu for roster in self._rosters.values()):
            log.warning(
                "Only the server sees a GPU, so the clients train on the CPU. In a simulation, "
                "add --federation-config federations/gpu.toml to `flwr run`."
            )

    def _verified(self, roster: Roster, name: str) -> Roster:
        """Return the part of `roster` that holds. A named node may host only that client."""
        if name and roster.clients != [name]:
            log.warning(
                "The site %s claims to be %s, and takes no part.", name, ", ".join(roster.clients)
            )
            return Roster()
        if name or self._settings.is_remote:
            return roster.model_copy(update={"simulated_nodes": 0})
        return roster
