"""KNOT: training in clusters that share no weights, so that a request may retrain only one."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from flwr.serverapp import Grid

from fu_flower.federation.disclosures import Disclosure
from fu_flower.models.architecture import Architecture
from fu_flower.settings.options import Options, count
from fu_flower.stats.estimate import Floats
from fu_flower.store.checkpoints import Checkpoints, read_card
from fu_flower.store.layout import FORMAT
from fu_flower.store.model import Model
from fu_flower.store.records import read_json
from fu_flower.strategies.context import ClientConfig
from fu_flower.strategies.method import EVERY_SCOPE, Method, Need
from fu_flower.strategies.training.fedavg import FedAvg
from fu_flower.utils.files import write_json
from fu_flower.utils.progress import log


class KnotOptions(Options):
    """The settings that begin with `knot.`."""

    clusters: int = count(2, "The number of clusters. It acts in training.")


class Knot(Method):
    """Train clusters apart, draw them again without the leaver, and retrain those that change."""

    name = "knot"
    needs = frozenset({Need.OWN_TRAINING, Need.RETAINED_DATA})
    disclosures = frozenset({Disclosure.UPDATES})
    scopes = EVERY_SCOPE
    starts_afresh = True
    citation = "Su and Li, Asynchronous Federated Unlearning, INFOCOM 2023"
    options: KnotOptions

    def train_original(self, grid: Grid, architecture: Architecture, rounds: int) -> Model:
        self.architecture, folder = architecture, self.context.folder.parent
        start = self.fresh(architecture)
        if not (folder / "clusters.json").exists():
            start.save(folder / "start.safetensors", store=self.context.run.store)
            clusters = self._assign(grid, start)
            write_json(folder / "clusters.json", {"format": FORMAT, "clusters": clusters})
        models = [
            self._train_keeping_rollbacks(grid, self._cluster(n, clients), start, rounds)
            for n, clients in _clusters_in(folder)
        ]
        return self._best(grid, models).replace(seconds=sum(model.seconds for model in models))

    def forget(self, grid: Grid, original: Model) -> Model:
        """Cluster the members again, since the leaver's first update helped to place them all.

        A cluster that comes out as it was goes on from its last model without the leaver. The
        seeds are those of training, so the result does not tell which clusters were kept.
        """
        context, folder, models = self.context, Path(str(self.context.own_training)), []
        self.context = replace(context, stage=replace(context.stage, name="train", request=None))
        start = Model.load(folder / "start.safetensors")
        before = {n: context.members.keys() & clients for n, clients in _clusters_in(folder)}
        for n, clients in enumerate(self._assign(grid, start), start=1):
            model = self.rollback(folder, n) if before.get(n) == set(clients) else start
            models.append(self._cluster(n, clients).train(grid, model, until=original.rounds))
        return self._best(grid, models)

    def rollback(self, folder: Path, n: int) -> Model:
        """Return a cluster's last model that no leaver had trained, which may be its newest."""
        cluster = folder / f"cluster-{n}"
        paths = [folder / "start.safetensors", *sorted(cluster.glob("rollbacks/round-*"))]
        paths += filter(None, [Checkpoints(cluster).latest()])
        erased = self.context.run.record.erased_by(self.request)
        clean = [path for path in paths if not erased.among(read_card(path).ancestry)]
        return Model.load((clean or paths[:1])[-1])

    def _cluster(self, n: int, clients: list[str]) -> FedAvg:
        members = {name: c for name, c in self.context.members.items() if name in clients}
        return self.phase(f"cluster {n}", members, ClientConfig(evaluate=False))

    def _train_keeping_rollbacks(
        self, grid: Grid, cluster: FedAvg, start: Model, rounds: int
    ) -> Model:
        rollbacks = Checkpoints(cluster.context.folder / "rollbacks")

        def keep(model: Model, metrics: object) -> None:
            if not _clients_of(model).issuperset(cluster.sample(model.rounds + 1)):
                model.save(rollbacks.path(model.rounds), store=self.context.run.store)

        return cluster.train(grid, start, rounds, keep)

    def _assign(self, grid: Grid, start: Model) -> list[list[str]]:
        """Place each client by its training time, and by how its first update fits the mean."""
        members = self.context.members
        probe = self.phase("probe", members, ClientConfig(return_models=True, require_all=True))
        first = probe.round(grid, start, 1)
        origin = self.vectors.flatten(start.weights)
        mean = self.vectors.flatten(first.model.weights) - origin
        updates = (first.client_models[client] - origin for client in members)
        cosines = torch.stack([F.cosine_similarity(update, mean, dim=0) for update in updates])
        points = np.column_stack(
            [[c.examples for c in members.values()], (1 + cosines.numpy()) / 2]
        )
        places = assign(points, min(self.options.clusters, len(members)))
        return [
            [client for client, place in zip(members, places, strict=True) if place == n]
            for n in sorted(set(places))
        ]

    def _best(self, grid: Grid, models: list[Model]) -> Model:
        """Return the model with the best validation accuracy. The paper chooses on test data.

        Without validation data, return the one whose clients have the most training samples.
        """
        scores = [self.trainer.score(grid, model).get("val_acc") for model in models]
        if None in scores and len(models) > 1:
            log.warning(
                "KNOT has no validation data on which to choose a cluster, so it serves the one "
                "with the most training samples. Train with data.validation above 0 to choose well."
            )
            members = self.context.members.values()
            scores = [sum(c.examples for c in members if c.id in _clients_of(m)) for m in models]
        return models[np.argmax([score or 0 for score in scores])]


def assign(points: Floats, clusters: int) -> list[int]:
    """Return each point's cluster: least distance to evenly spaced anchors, at even sizes."""
    from scipy.optimize import linear_sum_assignment  # Late, as it takes half a second.

    spans = np.ptp(points, axis=0)
    scaled = (points - points.min(axis=0)) / np.where(spans > 0, spans, 1)
    anchors = np.linspace(0, 1, clusters)
    costs = np.linalg.norm(scaled[:, None] - anchors[None, :, None], axis=2)
    # Each cluster has equally many slots. A penalty on its last keeps that for the remainder.
    slots = np.arange(clusters * math.ceil(len(points) / clusters))
    penalty = len(points) * (slots >= len(points) // clusters * clusters)
    _, taken = linear_sum_assignment(costs[:, slots % clusters] + 2 * penalty)
    return [int(slot) % clusters for slot in taken]


def _clients_of(model: Model) -> set[str]:
    return {version.client for version in model.ancestry}


def _clusters_in(folder: Path) -> list[tuple[int, list[str]]]:
    return list(enumerate(read_json(folder / "clusters.json", clusters=list)["clusters"], start=1))
