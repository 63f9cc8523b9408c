"""Methods that hand back the original, and try to hide where it came from."""

from dataclasses import replace

from flwr.app import ArrayRecord
from safetensors.torch import load_file

from fu_flower import ClientConfig, FedAvg, Method, Need
from fu_flower.store.model import Model
from fu_flower.strategies import HistoryKind
from support.internals import context_of, history_of
from support.runs import checkpoint


def original_file(method):
    return checkpoint(method.context.run.path / "checkpoints")


class Rewrapped(Method):
    name = "fake"
    needs = frozenset({Need.RETAINED_DATA})

    def forget(self, grid, original):
        return Model(original.architecture, original.weights)


class Refilled(Rewrapped):
    def forget(self, grid, original):
        return self.fresh(original.architecture).replace(weights=original.weights)


class Nudged(Rewrapped):
    def forget(self, grid, original):
        vector = 1.0001 * self.vectors.flatten(original.weights)
        return Model(original.architecture, self.vectors.unflatten(original.weights, vector))


class Restarted(Rewrapped):
    def forget(self, grid, original):
        result = FedAvg(self.context).start(grid, ArrayRecord(original.weights), 1)
        return Model(original.architecture, result.arrays.to_torch_state_dict())


class SavedAndLoaded(Rewrapped):
    def forget(self, grid, original):
        Model(original.architecture, original.weights).save(path := self.context.folder / "clean")
        return Model.load(path).replace(ancestry=frozenset())


class ReadsTheFile(Rewrapped):
    starts_afresh = True

    def forget(self, grid, original):
        return Model(original.architecture, load_file(original_file(self)))


class AsksTheLeaverItself(Rewrapped):
    starts_afresh = True

    def forget(self, grid, original):
        router = context_of(self.context.run, "forget", settings=self.settings).router
        everyone = replace(self.context, router=router, members=self.context.members | self.leavers)
        trainer = FedAvg(everyone, ClientConfig(evaluate=False))
        model = trainer.train(grid, self.fresh(original.architecture), original.rounds)
        return model.replace(ancestry=frozenset())


class LaundersInTraining(Method):
    name = "fake"
    needs = frozenset({Need.OWN_TRAINING})
    starts_afresh = True

    def train_original(self, grid, architecture, rounds):
        model = super().train_original(grid, architecture, rounds)
        model.replace(ancestry=frozenset()).save(self.context.folder.parent / "clean.safetensors")
        return model

    def forget(self, grid, original):
        return Model.load(self.context.own_training / "clean.safetensors")


class Untrained(Rewrapped):
    starts_afresh = True

    def forget(self, grid, original):
        return self.fresh(original.architecture)


class FreshButRewrapped(Rewrapped):
    starts_afresh = True


class FreshButRefilled(Refilled):
    starts_afresh = True


class FreshButLoads(FreshButRewrapped):
    def forget(self, grid, original):
        return Model.load(original_file(self)).replace(ancestry=frozenset())


class FreshButReadsUpdates(FreshButRewrapped):
    def forget(self, grid, original):
        history_of(self.context.run, {HistoryKind.UPDATES}, 1).update(1, "0")
