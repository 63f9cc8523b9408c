"""What simulated clients and the server are given of one source."""

import numpy as np
from support.runs import STYLED

from fu_flower.data.public import load_public
from fu_flower.data.simulated import simulate
from fu_flower.settings import validate


def test_the_public_split_shares_no_image_with_the_clients():
    settings = validate(STYLED | {"data.public": 200})
    public, (held, *_) = load_public(settings, None, without=["sky"]), simulate(settings).values()
    assert public.domains.present() == ["brick", "chalk", "paper"]
    assert not set(public.origins) & set(held.dataset.origins)


def test_the_backdoor_marks_only_the_leavers_training_images():
    clean = simulate(validate(STYLED))
    marked = simulate(validate(STYLED | {"audit.backdoor": True, "audit.backdoor-clients": "sky"}))
    assert [c for c in clean if clean[c].digest() != marked[c].digest()] == ["sky"]
    before, after, target = (
        clean["sky"].read("train"),
        marked["sky"].read("train"),
        marked["sky"].backdoor.target,
    )
    changed = (before.inputs != after.inputs).any(axis=(1, 2, 3))
    assert np.array_equal(changed, before.labels.codes != after.labels.codes)
    assert set(after.labels.codes[changed]) == {target}
    assert 0.4 < changed.mean() <= 0.5
    test = marked["sky"].read("test")
    assert np.array_equal(test.inputs, clean["sky"].read("test").inputs)
    assert len(marked["sky"].read("triggered")) == (test.labels.codes != target).sum()
    (large,) = marked["sky"].read_at("train", 64)
    assert (large[changed, -1, -5] == 255).all()


def test_domain_shards_give_each_client_halves_of_two_domains():
    held = simulate(validate(STYLED | {"data.partition": "domain-shards"}))
    domains = [tuple(client_data.read("train").domains.present()) for client_data in held.values()]
    assert [len(pair) for pair in domains] == [2] * 4
    assert sorted(sum(domains, ())) == sorted(["brick", "chalk", "paper", "sky"] * 2)


def test_a_seeded_choice_of_classes():
    def chosen(seed):
        return simulate(validate(STYLED | {"data.classes": 3, "seed": seed}))["sky"].dataset.labels

    assert chosen(0).names == chosen(0).present() != chosen(1).names
    assert len(chosen(1).names) == 3
