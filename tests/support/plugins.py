"""Methods as another package would write them. Each notes in `SEEN` what it met."""

from collections import defaultdict
from dataclasses import replace

import torch
from pydantic import Field

from fu_flower import ClientConfig, FedAvg, Method, Need, Retrain
from fu_flower.clients.training import train_locally
from fu_flower.models import cross_entropy
from fu_flower.settings import Options
from fu_flower.strategies import HistoryKind

SEEN = defaultdict(list)


class HandledOptions(Options):
    step_size: float = Field(default=0.01, gt=0)


def constant_label(node, instruction):
    label = int(instruction.extras["label"])

    def labels(client, samples):
        SEEN["sites"].append(client)
        return {"label": torch.full_like(samples["label"], label)}

    SEEN["instructions"].append((label, instruction.lr, instruction.epochs))
    SEEN["options"].append(Handled.options_in(instruction.settings))
    return train_locally(node, instruction, cross_entropy, columns=labels)


def labelling(label, **config):
    return ClientConfig(constant_label, extra_tensors={"label": torch.tensor(label)}, **config)


class Handled(Method):
    """Sends its handler to the leavers and to the others."""

    name = "handled"
    needs = frozenset({Need.LEAVER_ONLINE, Need.RETAINED_DATA})
    citation = "A. Author, 2026"
    options: HandledOptions

    def forget(self, grid, original):
        config = labelling(7, lr=self.options.step_size, epochs=2, return_models=True)
        pushed = self.on_leavers(config).round(grid, original, 1)
        SEEN["leavers"] = list(self.leavers), list(pushed.client_models)
        SEEN["one leaver"] = self.vectors.flatten(pushed.model.weights), pushed.client_models["1"]
        config = labelling(3, require_all=True, evaluate=False)
        repair = self.phase("repair", self.context.members, config)
        return self.recover(grid, repair.train(grid, pushed.model.replace(rounds=0), 2), rounds=1)


class Hooked(Method):
    """Overrides each hook of a round."""

    name = "hooked"
    needs = frozenset({Need.RETAINED_DATA})

    def forget(self, grid, original):
        self.trainer.client_config = ClientConfig(lr=0.02, return_models=True)
        return self.train(grid, original.replace(rounds=0), until=2)

    def sample(self, server_round):
        SEEN["drawn"].append(drawn := super().sample(server_round))
        return [client for client in drawn if client in ("0", "2")]

    def client_weight(self, client):
        assert super().client_weight(client) == self.context.members[client].examples
        return {"0": 1.0, "2": 3.0}[client]

    def server_step(self, server_round, weights):
        SEEN["server steps"].append((server_round, self.vectors.flatten(weights)))

    def combine(self, updates, delivered):
        mean = super().combine(updates, delivered)
        return self.vectors.unflatten(mean, self.vectors.flatten(mean) / 2)

    def round(self, grid, model, server_round):
        result = super().round(grid, model, server_round)
        combined = self.vectors.flatten(result.model.weights)
        SEEN["rounds"].append((result.client_weights, dict(result.client_models), combined))
        result.metrics["figure"] = server_round
        moved = self.vectors.unflatten(result.model.weights, combined + 0.01)
        return result.with_model(result.model.replace(weights=moved))


class Switching(Method):
    """Changes what the clients do from round to round."""

    name = "switching"
    needs = frozenset({Need.RETAINED_DATA})

    def forget(self, grid, original):
        return self.train(grid, original.replace(rounds=0), until=2)

    def round(self, grid, model, server_round):
        config = labelling(server_round, lr=0.01 * server_round, epochs=server_round)
        self.trainer.client_config = config
        return super().round(grid, model, server_round)


class Afresh(Method):
    """Trains from new weights."""

    name = "afresh"
    needs = frozenset({Need.RETAINED_DATA})
    starts_afresh = True

    def forget(self, grid, original):
        start = self.fresh(original.architecture)
        SEEN["fresh"] = start.rounds, start.ancestry
        return self.train(grid, start, until=original.rounds)


class ShortRetrain(Retrain):
    """A built-in method, changed."""

    name = "short-retrain"

    def forget(self, grid, original):
        return super().forget(grid, original.replace(rounds=1))


class Replay(Method):
    """Takes the leaver's stored updates back out."""

    name = "replay"
    needs = frozenset({Need.STORED_UPDATES})
    keeps = frozenset(HistoryKind)

    def forget(self, grid, original):
        history, trained = self.history, self.vectors.flatten(original.weights)
        steps = [
            share * history.update(stored.number, client)
            for stored in history.rounds()
            for client, share in stored.shares.items()
        ]
        SEEN["replayed"] = history.start() + sum(steps)
        first = history.update(1, "1", HistoryKind.FIRST_ROUND)
        SEEN["norms"] = next(history.rounds()).norms["1"], float(first.norm())
        SEEN["last model"] = history.latest(HistoryKind.LAST_MODELS, "1")
        SEEN["added"] = added = history.latest(HistoryKind.SUMS, "1")
        return original.replace(weights=self.vectors.unflatten(original.weights, trained - added))


class OwnTraining(Method):
    """Trains its original and its references itself."""

    name = "own-training"
    needs = frozenset({Need.OWN_TRAINING, Need.RETAINED_DATA})

    def train_original(self, grid, architecture, rounds):
        model = super().train_original(grid, architecture, rounds)
        halved = self.vectors.unflatten(model.weights, self.vectors.flatten(model.weights) / 2)
        SEEN["trained"].append((model := model.replace(weights=halved)).hash)
        return model

    def forget(self, grid, original):
        SEEN["original"] = original.hash, self.context.own_training.is_dir()
        return self.recover(grid, original, 1)


class Looks(Method):
    """Reads all that a method is given."""

    name = "looks"
    needs = frozenset({Need.SERVER_DATA, Need.CONDITIONED_MODEL, Need.RETAINED_DATA})

    @classmethod
    def check(cls, settings):
        SEEN["checked"].append(settings.train.batch_size)

    def forget(self, grid, original):
        SEEN["given"] = self, original, self.context.server_data(), self.context.run.label_counts()
        context = replace(self.context, members={"0": self.context.members["0"]})
        return FedAvg(context, ClientConfig(epochs=1)).train(grid, original.replace(rounds=0), 1)
