"""Random sequences of training, requests, changes of the data, kills and purges."""

import random
from contextlib import suppress

import pytest
from support.kills import killed_at
from support.runs import everything_below, places

import fu_flower
from fu_flower import BadInput, Run


class Operator:
    def __init__(self, clinic, run, cache, rng):
        self.clinic, self.run, self.cache, self.rng = clinic, run, cache, rng
        self.first, self.asked = places(run), None
        self.images = dict(zip(self.first, clinic.pixels(self.first), strict=True))
        self.heads = {}

    def train(self):
        fu_flower.train(self.run, {"train.rounds": Run.open(self.run).rounds + 1}, progress=False)

    def add(self):
        self.clinic.admit()

    def delete(self):
        self.clinic.delete([self.rng.choice(sorted(places(self.run)))], self.rng.random() < 0.5)

    def audit(self):
        with suppress(BadInput):  # There may be no request that can be audited.
            fu_flower.audit(self.run, {"audit.retrainings": 1}, progress=False)

    def forget(self):
        run, rng = Run.open(self.run), self.rng
        if not run.pending:
            held = places(run)
            rows = [row for row in self.clinic.rows if row[0] in held and row[2] in run.members]
            path, label, hospital, patient = rng.choice(rows)
            options = [{"groups": patient}, {"samples": path}, {"missing": True}]
            options += [{"classes": label}] * (not run.record.erased_classes)
            options += [{"clients": hospital}] * (len(run.members) > 2)
            self.asked = rng.choice(options)
            self.heads[len(run.record.requests)] = run.model().weights["head.weight"]
        method = rng.choice(["retrain", "ridge", "continue"])
        if method == "continue" and any(
            request.method == "ridge" for request in run.record.requests
        ):
            method = "ridge"  # A closed-form model has no rounds to go on with.
        fu_flower.forget(run, method=method, progress=False, **self.asked)

    def purge(self):
        if any(request.state != "received" for request in Run.open(self.run).record.requests):
            fu_flower.purge(self.run, progress=False)

    def check_purged(self):
        run, stored = Run.open(self.run), everything_below(self.run, self.cache)
        listed = {row[0] for row in self.clinic.rows if (self.clinic.folder / row[0]).exists()}
        erased = (listed & self.first.keys()) - places(run).keys()
        assert not [
            path for path in erased if self.images[path] in stored or path.encode() in stored
        ]
        for request, described in zip(run.record.requests, run.status()["requests"], strict=True):
            head = self.heads[int(request.id) - 1]
            assert not described["derived"].keys() - {"earlier models"} or described["in_ancestry"]
            assert (
                head.equal(run.model().weights["head.weight"])
                or head.numpy().tobytes() not in stored
            )


@pytest.mark.parametrize("seed", range(6))
def test_the_run_always_opens_and_a_purge_leaves_no_erased_byte(seed, clinic, run, cache):
    rng = random.Random(seed)
    operator = Operator(clinic, run, cache, rng)
    steps = ["train", "add", "delete", "audit", "forget", "forget", "forget", "purge"]
    for step in [*rng.choices(steps, k=12), "forget", "purge"]:
        if step not in ("add", "delete") and rng.random() < 0.5:
            with killed_at(rng.randrange(16)):
                getattr(operator, step)()
            assert Run.open(run).model().is_finite()
            assert fu_flower.status(run)["model_hash"]
        getattr(operator, step)()
        now = places(run)
        assert all(now[name] == place for name, place in operator.first.items() if name in now)
    assert Run.open(run).record.requests
    operator.check_purged()
    operator.train()
    operator.check_purged()
