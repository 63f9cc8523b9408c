"""Methods as another package writes them for release 0.1.0. Each notes in `SEEN` what it met."""

from dataclasses import replace

import torch
from pydantic import Field

from fu_flower import FedAvg, Local, Method, Need, Retrain
from fu_flower.clients.fedavg import train_locally
from fu_flower.clients.node import Node
from fu_flower.models import cross_entropy
from fu_flower.protocol import Train, Update
from fu_flower.settings import Section
from fu_flower.store.model import Model
from fu_flower.strategies import Kept, Setup, Stage

SEEN = {}


def note(name, value):
    SEEN.setdefault(name, []).append(value)


class Options(Section):
    step_size: float = Field(default=0.01, gt=0)


def constant_label(node: Node, question: Train) -> Update:
    def labels(client, samples):
        note("sites", client)
        return {"label": torch.full_like(samples["label"], int(question.extras["label"]))}

    options = Handled.options_in(question.settings)
    note("questions", (int(question.extras["label"]), question.lr, question.epochs, options))
    note("nodes", isinstance(node, Node) and isinstance(question, Train))
    answer = train_locally(node, question, cross_entropy, columns=labels)
    note("answers", isinstance(answer, Update))
    return answer


class Handled(Method):
    """Sends a handler of its own to the leavers and to the others."""

    name = "handled"
    needs = frozenset({Need.LEAVER_ONLINE, Need.RETAINED_DATA})
    citation = "A. Author, 2026"
    options: Options

    def forget(self, grid, original):
        lr = self.options.step_size
        local = Local(constant_label, lr=lr, epochs=2, given={"label": torch.tensor(7)}, each=True)
        leavers = self.on_leavers(local)
        pushed = leavers.train(grid, original.but(rounds=0), until=1)
        SEEN["leavers"] = list(self.leavers), list(leavers.trained), self.setup.leavers
        SEEN["one leaver"] = self.vectors.of(pushed.weights), leavers.trained["1"]

        local = Local(
            handler=constant_label, given={"label": torch.tensor(3)}, everyone=True, scored=False
        )
        phase = self.phase("repair", self.setup.members, local)
        SEEN["phase"] = isinstance(phase, FedAvg)
        repaired = phase.train(grid, pushed.but(rounds=0), 2)
        return self.recover(grid, repaired, rounds=1)


class Hooked(Method):
    """Overrides each hook of a round."""

    name = "hooked"
    needs = frozenset({Need.RETAINED_DATA})

    def __init__(self, setup):
        super().__init__(setup)
        self.weight_of = {"0": 1.0, "2": 3.0}

    def forget(self, grid, original):
        self.local = Local(lr=0.02, each=True)
        return self.train(grid, original.but(rounds=0), until=2)

    def sample(self, server_round):
        note("sample", drawn := super().sample(server_round))
        return [client for client in drawn if client in self.weight_of]

    def weigh(self, client):
        note("weigh", super().weigh(client) == self.setup.members[client].examples)
        return self.weight_of[client]

    def meanwhile(self, server_round, weights):
        super().meanwhile(server_round, weights)
        note("meanwhile", (server_round, self.vectors.of(weights)))

    def combine(self, updates, delivered):
        mean = super().combine(updates, delivered)
        note("mean", self.vectors.of(mean))
        return self.vectors.into(mean, self.vectors.of(mean) / 2)

    def round(self, grid, model, server_round):
        after, metrics = super().round(grid, model, server_round)
        note("round", (dict(self.shares), dict(self.trained), self.vectors.of(after.weights)))
        metrics["own_figure"] = server_round
        moved = self.vectors.into(after.weights, self.vectors.of(after.weights) + 0.01)
        return after.but(weights=moved), metrics


class Switching(Method):
    """Changes `local` from round to round, and halves its learning rate."""

    name = "switching"
    needs = frozenset({Need.RETAINED_DATA})

    def forget(self, grid, original):
        return self.train(grid, original.but(rounds=0), until=2)

    def decay(self, server_round):
        return super().decay(server_round) / 2

    def round(self, grid, model, server_round):
        given = {"label": torch.tensor(server_round)}
        self.local = Local(constant_label, 0.02 * server_round, server_round, given)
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
        return super().forget(grid, original.but(rounds=1))


class Replay(Method):
    """Takes the leavers' stored updates back out."""

    name = "replay"
    needs = frozenset({Need.STORED_UPDATES})
    keeps = frozenset({Kept.UPDATES, Kept.FIRST_ROUND, Kept.SUMS, Kept.LAST_MODELS})

    def forget(self, grid, original):
        history, vector = self.history, self.vectors.of(original.weights)
        steps = [
            share * history.update(stored.number, client)
            for stored in history.rounds()
            for client, share in stored.shares.items()
        ]
        SEEN["replayed"] = history.start() + sum(steps), vector
        first = history.update(1, "1", Kept.FIRST_ROUND)
        SEEN["norms"] = next(iter(history.rounds())).norms["1"], float(first.norm())
        SEEN["last"] = history.latest(Kept.LAST_MODELS, "1")
        own = sum(history.latest(Kept.SUMS, client) for client in self.setup.leavers)
        SEEN["result"] = vector - own
        return original.but(weights=self.vectors.into(original.weights, vector - own))


class OwnTraining(Method):
    """Has an original and references of its own."""

    name = "own-training"
    needs = frozenset({Need.OWN_TRAINING, Need.RETAINED_DATA})

    def train_original(self, grid, architecture, rounds):
        model = super().train_original(grid, architecture, rounds)
        model = model.but(
            weights=self.vectors.into(model.weights, self.vectors.of(model.weights) / 2)
        )
        note("own models", model.hash)
        return model

    def forget(self, grid, original):
        SEEN["original"] = original.hash, self.setup.own_training.is_dir()
        return self.recover(grid, original, 1)


class Looks(Method):
    """Reads all that a method is given."""

    name = "looks"
    needs = frozenset({Need.SERVER_DATA, Need.CONDITIONED_MODEL, Need.RETAINED_DATA})

    @classmethod
    def check(cls, settings):
        note("check", settings.train.batch_size)

    def forget(self, grid, original: Model):
        SEEN["self"], SEEN["original"] = self, original
        SEEN["kinds"] = isinstance(self.setup, Setup), isinstance(self.setup.stage, Stage)
        SEEN["server"] = self.setup.server_data()
        SEEN["counts"] = self.setup.run.label_counts()
        SEEN["seeds"] = self.seed("a"), self.seed("a"), self.seed("b", 1)
        setup = replace(self.setup, members={"0": self.setup.members["0"]})
        return FedAvg(setup, Local(epochs=1)).train(grid, original.but(rounds=0), until=1)


class Overreaches(Method):
    """Asks a leaver that it did not declare."""

    name = "overreaches"
    needs = frozenset({Need.RETAINED_DATA})

    def forget(self, grid, original):
        return self.at_leavers(grid, original, Local())
