"""Quick settings for every method, and methods that break the rules."""

import os

import torch

from fu_flower import ClientConfig, Method, Need, testing
from fu_flower.settings import Options
from fu_flower.strategies import registry

QUICK = {
    "zerofu.rounds": 2,
    "zerofu.steps": 2,
    "zerofu.batch-size": 8,
    "fedsycle.compact-steps": 3,
    "fedsycle.sampling-steps": 2,
    "fedsycle.images": 1,
    "fedsycle.centroids": 1,
    "fedmm.batch-size": 8,
    "fedmm.noise-steps": 2,
    "fedmm.steps": 2,
    "fedgkt.threshold": 1,
    "fedosd.rounds": 2,
    "continue.rounds": 2,
    "ssd.selection": 1,
    "prune.share": 0.2,
    "ewc-sga.fisher-samples": 4,
}
QUICK |= {f"{m}.{key}": 2 for m in ("fedgkt", "fedbadt") for key in ("rounds", "steps")}
QUICK |= {f"{m}.generator-width": 8 for m in ("zerofu", "fedgkt", "fedbadt")}
QUICK |= {f"{m}.rounds": 2 for m in ("salun", "scrub", "neggrad")}
QUICK |= {
    f"{m}.recovery-rounds": 2 for m in ("prune", "ewc-sga", "fedosd", "not", "fedquit", "pga")
}
FOR_CLIENTS = [name for name in registry.METHODS if "all" in registry.find(name).scopes]
SMALL = testing.SETTINGS | QUICK | {"engine.cores": 1}


class Halve(Method):
    name = "halve"
    needs = frozenset()

    def forget(self, grid, original):
        return self.moved(original, 0.5 * self.vectors.flatten(original.weights))

    def moved(self, model, vector):
        return model.replace(weights=self.vectors.unflatten(model.weights, vector))


class Unseeded(Halve):
    def forget(self, grid, original):
        return self.moved(original, torch.randn(self.vectors.length))


class NotFinite(Halve):
    name = "not-finite"

    def forget(self, grid, original):
        return self.moved(original, torch.full([self.vectors.length], torch.nan))


class NegativeVariance(Halve):
    def forget(self, grid, original):
        return original.replace(weights={name: -value for name, value in original.weights.items()})


class AsksTheLeaver(Halve):
    needs = frozenset({Need.RETAINED_DATA})

    def forget(self, grid, original):
        return self.at_leavers(grid, original, ClientConfig())


class AsksTheMembers(Halve):
    def forget(self, grid, original):
        return self.recover(grid, original, 1)


class ReadsUpdates(Halve):
    def forget(self, grid, original):
        return self.moved(original, self.history.update(1, "0"))


class Litters(Halve):
    def forget(self, grid, original):
        (self.context.run.path / "notes.txt").write_text("the leaver's secrets")
        return super().forget(grid, original)


class Crashes(Halve):
    name = "crashes"

    def forget(self, grid, original):
        raise ZeroDivisionError("<b>oops</b>")


class Interrupted(Halve):
    name = "interrupted"

    def forget(self, grid, original):
        if os.environ.get("INTERRUPT"):
            raise KeyboardInterrupt
        return super().forget(grid, original)


class Nameless(Method):
    options: Options

    def forget(self, grid, original):
        return original
