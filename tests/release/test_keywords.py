"""Calls with the keyword arguments of release 0.1.0, and overrides of Flower's own hooks."""

from dataclasses import replace

import fu_flower
from fu_flower import FedAvg, Local, Method, Need
from fu_flower.clients.fedavg import train_locally
from fu_flower.models import cross_entropy
from fu_flower.strategies import Setup
from release.surface import SMALL, lines


def handler(node, question):
    assert set(question.shares) == set(question.clients)
    return train_locally(node=node, question=question, loss=cross_entropy)


class Halving(FedAvg):
    def weigh(self, client):
        return super().weigh(client) / 2

    def round(self, grid, model, server_round):
        model, metrics = super().round(grid, model, server_round)
        metrics["halved"] = self.weigh("0") / self.setup.members["0"].examples
        return model, metrics


class ByKeyword(Method):
    name = "by-keyword"
    needs = frozenset({Need.LEAVER_ONLINE, Need.RETAINED_DATA})

    def __init__(self, setup):
        super().__init__(setup=setup)

    def forget(self, grid, original):
        own, local = self.setup, replace(Local(handler, given={}, each=False), each=True)
        assert local.each
        model = self.at_leavers(grid=grid, model=original, local=local)
        model = self.on_leavers(local=local).try_out(grid, model, 1)
        model = self.phase(name="second", clients=own.members, local=local).train(grid, model, 2)
        setup = Setup(
            run=own.run,
            settings=own.settings,
            nodes=own.nodes,
            stage=replace(own.stage, method="halving"),
            folder=own.folder.with_name("halving"),
            members=own.members,
        )
        model = Halving(setup=setup, local=local).train(grid, model, 3)
        return self.train(grid, model, 4)

    def aggregate_train(self, server_round, replies):
        arrays, metrics = super().aggregate_train(server_round, replies)
        metrics["aggregated"] = len(self.contributors)
        return arrays, metrics


def test_released_keywords_and_overrides_take_effect(tmp_path):
    run = fu_flower.train(tmp_path, SMALL, progress=False).path
    fu_flower.forget(run, "1", "release.test_keywords:ByKeyword", progress=False)
    leaver, second, halving, own = lines(run)[-4:]
    assert (leaver["stage"], second["stage"]) == ("by-keyword leaver", "by-keyword second")
    assert (halving["halved"], own["aggregated"]) == (0.5, 3)


def test_the_settings_have_an_attribute_for_each_method(tmp_path):
    settings = fu_flower.train(tmp_path, SMALL | {"not.recovery-rounds": "4"}).settings
    assert (settings.not_.recovery_rounds, settings.ewc_sga.fisher) == (4, "leaver")
