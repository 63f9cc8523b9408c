"""The node, which holds its clients' data and the hardware that they share."""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import torch
from flwr.app import Context, RecordDict
from safetensors.torch import load_file

from fu_flower.clients.identity import Identity
from fu_flower.clients.policy import Policy
from fu_flower.data.cache import decoded_folder
from fu_flower.data.client_dataset import ClientDataset, mapped_inputs
from fu_flower.data.holdings import Holdings
from fu_flower.data.tracked import Site, TrackedSource
from fu_flower.engine import Batch, Hardware, LocalTrainer, Weights
from fu_flower.engine.configuration import hardware_for
from fu_flower.engine.gpus import warn_if_gpu_is_unused
from fu_flower.engine.weights import hash_of
from fu_flower.federation.disclosures import Disclosure
from fu_flower.federation.masks import Cohort
from fu_flower.federation.protocol import Instruction
from fu_flower.models.architecture import InputSpec
from fu_flower.models.networks import published_base
from fu_flower.requests.request import Exclusions
from fu_flower.requests.versions import DataVersion
from fu_flower.settings import Settings
from fu_flower.store.artifacts import Store
from fu_flower.store.client_state import simulated_state
from fu_flower.store.layout import ORIGIN_FILE
from fu_flower.store.model import has_base, save_base
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.files import cache_folder, private_folder
from fu_flower.utils.machine import fits_in_memory
from fu_flower.utils.tensor_files import base_path

T = TypeVar("T")
_TRAINERS = 3
"""The number of trainers that a node caches: the most that one method uses within a round."""


class Node:
    """Gives a message's handler the data of the clients that it hosts, and the hardware.

    A node lasts as long as its process serves one Flower run, and so does all that it caches.

    Args:
        config: Flower's node config. With `client`, `data` and `state`, and optionally `device`,
            the node is a real site. Otherwise it is simulated, and can serve every client.
        settings: The run's settings.
        input_spec: The classes and shape to which a site brings its data, once the run has them.
        exclusions: What the run's requests leave out. No handler is given that data, except as
            the part that a request addresses.
    """

    def __init__(
        self,
        config: Mapping[str, Any],
        settings: Settings,
        input_spec: InputSpec | None,
        exclusions: Exclusions | None = None,
    ) -> None:
        self._exclusions = exclusions
        self.config = config
        self.settings = settings
        self._input_spec = input_spec
        self._cache: dict[Hashable, Any] = {}
        self._trainers: dict[Hashable, LocalTrainer] = {}
        self._tracked: dict[str, str] = {}
        self.begin(Context(0, 0, {}, RecordDict(), {}), None)

    def begin(self, context: Context, cohort: Cohort | None) -> None:
        """Turn to a new message, whose sums are masked if it has a `cohort`."""
        self.context, self.cohort = context, cohort
        self.disclosed: set[Disclosure] = set()
        self.summed: set[Disclosure] = set()

    @property
    def site(self) -> str | None:
        """The id of a real site's client, or None for a simulated node."""
        if (
            "client" in self.config
            or self.settings.is_remote
            or "num-partitions" not in self.config
        ):
            if missing := [key for key in ("client", "data", "state") if key not in self.config]:
                raise BadInput(
                    f"its node config lacks {', '.join(missing)}. Add that to --node-config."
                )
            return str(self.config["client"])
        return None

    @cached_property
    def policy(self) -> Policy:
        """What may leave this node. A simulated node allows everything."""
        return Policy() if self.site is None else Policy.of_site(self.config)

    @property
    def identity(self) -> Identity:
        """A real site's signing key and approved peers."""
        return Identity.of_site(self.config)

    def disclose(self, kind: Disclosure) -> None:
        """Note for the site's log that the reply holds `kind`. Call it before you compute that.

        Raises:
            BadInput: The site's policy does not allow it.
        """
        if kind not in self.policy.allowed:
            raise BadInput(f"its policy withholds {kind.words} (see `{kind}` in its node config)")
        self.disclosed.add(kind)

    def discloses_if_allowed(self, kind: Disclosure) -> bool:
        """Return whether the policy allows `kind`, and if so note that the reply holds it."""
        self.disclosed |= {kind} & self.policy.allowed
        return kind in self.policy.allowed

    def may_sum(self, kind: Disclosure) -> bool:
        """Return whether the reply's `sums` may hold `kind`, masked or not as the message asks."""
        return kind in (self.policy.summed if self.cohort else self.policy.allowed)

    def disclose_in_sums(self, kind: Disclosure) -> None:
        """Do as `disclose`, for what only the reply's `sums` hold."""
        if kind in self.policy.summed and not self.may_sum(kind):
            raise BadInput(
                f"its policy withholds {kind.words}, and no other site's masks would hide them "
                f"here. Ask for `{kind} = true` in its node config. The last site of a run needs "
                "`secure-sums = false`"
            )
        if not (self.cohort and self.may_sum(kind)):
            self.disclose(kind)
        self.summed.add(kind)

    @property
    def shares_scores(self) -> bool:
        """Whether label counts and single samples' features may go to the server in an audit."""
        return Disclosure.SCORES in self.policy.allowed

    @property
    def shares_moments(self) -> bool:
        """Whether the moments of each class's images may go to the server after training."""
        return Disclosure.MOMENTS in self.policy.allowed

    @cached_property
    def client_datasets(self) -> dict[str, ClientDataset]:
        """The data of each client that this node can serve."""
        if self.site is not None:
            self.cache(self.site, "decoded")
        if self._exclusions is None or self._input_spec is None:
            return self.source.drawn()
        return self.holdings.clients

    @cached_property
    def source(self) -> TrackedSource:
        """Where this node's data lies, with its ledger."""
        client, exclusions = self.site, self._exclusions or Exclusions()
        site = Site(client, str(self.config["data"]), self.state(client)) if client else None
        return TrackedSource(self.settings, self._input_spec, exclusions, site)

    @cached_property
    def holdings(self) -> Holdings:
        """This node's samples, with their entries in the ledger."""
        if self.site is not None:
            self.cache(self.site, "decoded")
        return self.source.open()

    def expect(self, digests: Mapping[str, str]) -> None:
        """Note which clients have had a ledger, with the hash of each one's training split."""
        self._tracked = dict(digests)

    def version(self, client: str) -> DataVersion:
        """Return which data an id means: a part that a request takes, or else a client's."""
        return self._exclusions.version_of(client) if self._exclusions else DataVersion(client)

    @property
    def erased_classes(self) -> list[str]:
        """The classes that a request has removed from all clients."""
        return self._exclusions.classes if self._exclusions else []

    @property
    def device(self) -> str:
        """The setting `device`, unless the node's config has its own."""
        return str(self.config.get("device") or self.settings.device)

    @cached_property
    def hardware(self) -> Hardware:
        """The device, and how many clients train on it at once."""
        if "client" in self.config:
            warn_if_gpu_is_unused(self.device)
        return hardware_for(self.settings, self.device)

    def client_data(self, client: str) -> ClientDataset:
        """Return one client's data, or a part of it that a request names.

        Raises:
            BadInput: If the node has lost its ledger, and the data is not what the run last saw.
            RunFailed: If this node has no data for `client`.
        """
        if client in self._tracked and not self.holdings.is_recorded:
            recorded = client, self._tracked[client]
            if not self.cached(("digest", *recorded), lambda: self.holdings.has_digest(*recorded)):
                raise self.source.lost_ledger()
        if client in self.client_datasets:
            return self.client_datasets[client]
        if part := self.cached(("part", client), lambda: self.holdings.part(self.version(client))):
            return part
        raise RunFailed("its data is no longer in data.source")

    def state(self, client: str, source: str | None = None) -> Path:
        """Return the folder for what is private to a client, and lasts from run to run.

        A simulated client has one for each `source`. The default is `data.source`.
        """
        if self.site is not None:
            return private_folder(Path(str(self.config["state"])).expanduser())
        return simulated_state(source or self.settings.data.source, self.version(client).client)

    def caches(self, client: str, source: str | None = None) -> list[Path]:
        """Return the folders with copies of a client's data. Simulated clients share the last."""
        state = self.state(client, source)
        decoded = (
            state / "decoded" if self.site else decoded_folder(source or self.settings.data.source)
        )
        return [state / "features", decoded]

    def cache(self, client: str, name: Literal["decoded", "features"]) -> Path:
        """Return a folder in a client's state for copies of its data, which a purge then finds."""
        store, holder = Store(self.state(client)), DataVersion(self.version(client).client)
        if not ((folder := store.root / name) / ORIGIN_FILE).exists():
            store.record(folder, f"cached {name}", [holder])
        return folder

    def keep_base(self, base: Weights) -> None:
        """Keep a network's frozen tensors for later messages."""
        save_base(self._bases, base)

    def restore_bases(self, instruction: Instruction) -> list[str]:
        """Put the frozen tensors that `instruction` names back into it. Return those it lacks.

        It loads a published base itself, and takes that if it has the hash.
        """
        hashes = sorted({base.hash for base in instruction.bases})
        lacking = {name for name in hashes if not has_base(self._bases, name)}
        for architecture in {each for _, _, each in instruction.networks()} if lacking else ():
            if hash_of(published := published_base(architecture)) in lacking:
                lacking.remove(save_base(self._bases, published))
        if lacking:
            return sorted(lacking)
        for base in instruction.bases:
            read = partial(load_file, base_path(self._bases.root, base.hash))
            tensors = self.cached(("base", base.hash), read).items()
            getattr(instruction, base.group).update({base.prefix + k: v for k, v in tensors})
        return []

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return the value that is cached under `key`, which `make` computes at the first call."""
        if key not in self._cache:
            self._cache[key] = make()
        value: T = self._cache[key]
        return value

    def trainer(self, key: Hashable, make: Callable[[], LocalTrainer]) -> LocalTrainer:
        """Return the trainer that is cached under `key`, or else the one that `make` returns.

        Only the last few trainers stay cached, since they fill the device's memory.
        """
        trainer = self._trainers.pop(key) if key in self._trainers else make()
        self._trainers[key] = trainer
        if len(self._trainers) > _TRAINERS:
            del self._trainers[next(iter(self._trainers))]
        return trainer

    def samples(self, client: str, part: str) -> Batch:
        """Return one split of a client as tensors on the CPU.

        Args:
            client: The client's id.
            part: "train", "validation" or "test".

        Returns:
            The classes under "label", and the stored samples under their task's key. For images
            and video that is "image". The tensors are cached, so do not change them.
        """

        def read() -> Batch:
            client_data = self.client_data(client)
            if self._holds_in_memory or not len(client_data.rows[part]):
                inputs = torch.from_numpy(client_data.read(part).inputs)
            else:
                inputs = mapped_inputs(client_data, part, self.caches(client)[-1] / "splits")
            labels = torch.from_numpy(client_data.labels(part))
            return {client_data.dataset.task.key: inputs, "label": labels}

        return self.cached(("samples", client, part), read)

    def label_distribution(self, client: str, classes: int) -> torch.Tensor:
        """Return the fraction of a client's training split in each of `classes` classes.

        A request's part has that of its client before the request.
        """
        data = self.client_data(client)
        labels = torch.from_numpy((data.whole or data).labels("train"))
        return labels.bincount(minlength=classes) / max(1, len(labels))

    @cached_property
    def _holds_in_memory(self) -> bool:
        return fits_in_memory(next(iter(self.client_datasets.values())).dataset.inputs.nbytes)

    @cached_property
    def _bases(self) -> Store:
        """A site's state. A simulated node shares the run's store, if it sees that."""
        if self.site is not None:
            return Store(self.state(self.site))
        folder = self._exclusions and self._exclusions.folder
        return Store(Path(folder) if folder and Path(folder).is_dir() else cache_folder())
