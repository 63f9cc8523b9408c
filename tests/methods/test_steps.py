"""Each method's defining step, on numbers small enough to work by hand."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn, tensor
from torch.testing import assert_close

from fu_flower.clients.baselines import ewc_sga, fedquit, statistics
from fu_flower.clients.baselines.fedosd import unlearning_cross_entropy
from fu_flower.clients.baselines.pga import Projection
from fu_flower.engine import UpdateSum
from fu_flower.models.vectors import vector_of
from fu_flower.store.model import Model
from fu_flower.strategies.baselines import (
    fedbadt,
    federaser,
    fedgkt,
    fedkdu,
    fedmm,
    fedosd,
    knot,
    mode,
    pga,
)
from fu_flower.zerofu.distillation.teacher_student import TeacherStudent

LN3 = math.log(3)


class Line(nn.Module):
    """Two classes, with the logits (w₀ x, w₁ x)."""

    def __init__(self, *weights):
        super().__init__()
        self.w = nn.Parameter(tensor(weights))

    def logits(self, batch):
        return batch["x"][:, None] * self.w


def sample(x, label, **more):
    return {"x": tensor([x]), "label": tensor([label])} | more


def test_federaser_keeps_the_old_length_and_the_new_direction():
    updates = {"a": tensor([3.0, 4.0]), "b": tensor([0.0, -0.1]), "still": torch.zeros(2)}
    lengths, shares = {"a": 10, "b": 2, "still": 7}, {"a": 0.5, "b": 0.25, "still": 0.25}
    assert_close(federaser.calibrated(updates, lengths, shares), tensor([3.0, 4 - 0.5]))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([[2, 0, 0]], [0, 0, 5]),
        ([[2, 0, 0], [-1, 0, 0], [1, 1, 0]], [0, 0, 5]),
        ([[0, 0, 0]], [3, 0, 4]),
        ([[1, 0, 1], [0, 0, 3]], [0, 0, 0]),
    ],
)
def test_fedosd_steps_orthogonally_at_the_same_length(rows, expected):
    step = fedosd.orthogonal(tensor([3.0, 0, 4]), tensor(rows).float())
    assert_close(step, tensor(expected).float())


def test_fedosds_loss_is_bounded():
    loss = unlearning_cross_entropy(Line(LN3, 0.0), sample(1.0, 0))
    assert loss.item() == pytest.approx(-math.log(1 - 0.75 / 2))
    sure = unlearning_cross_entropy(Line(1e4, 0.0), sample(1.0, 0))
    assert sure.item() == pytest.approx(math.log(2))


def test_fedquits_teacher_gives_the_true_class_the_smallest_logit():
    taught = fedquit.virtual_teacher(tensor([[5.0, 1, -2], [0, 3, 4]]), tensor([0, 1]))
    assert taught.tolist() == [[-2, 1, -2], [0, 0, 4]]


def test_pgas_ball_lies_round_the_mean_of_the_others():
    assert_close(pga.without(tensor([2.0, 1.0]), tensor([5.0, 1.0]), 0.25), tensor([1.0, 1.0]))
    assert pga.radius(torch.zeros(2), [tensor([2.0, 2]), tensor([0.0, 4])]) == 2


def test_pga_projects_onto_the_ball_and_then_holds_the_weights_where_it_stopped():
    centre = tensor([1.0, 1.0])
    state = {"centre": centre, "held": centre.clone(), "radius": tensor(5.0), "last": centre}
    state["stopped"] = tensor(False)
    for step, expected in ([[2.0, 1], [2.0, 1]], [[7.0, 9], [4.0, 5]], [[0.0, 0], [4.0, 5]]):
        with torch.no_grad():
            Projection(distance=2.2)(network := Line(*step), state)
        assert_close(vector_of(network), tensor(expected))


def test_the_fisher_squares_each_samples_gradient(monkeypatch):
    # The gradients are (-½, ½) and (1, -1). Squaring their mean would give 1/16.
    first, second = sample(1.0, 0), sample(2.0, 1)
    both = {name: torch.cat([first[name], second[name]]) for name in first}
    monkeypatch.setattr(statistics, "received_network", lambda *_: Line(0.0, 0.0))
    monkeypatch.setattr(statistics, "inputs", lambda *_: both)
    monkeypatch.setattr(statistics, "client_constants", lambda *_: {})
    node = SimpleNamespace(samples=lambda *_: both, hardware=SimpleNamespace(device="cpu"))
    query = SimpleNamespace(clients=["a"], seed=0, architecture=None)
    query.config = {"samples": 2, "examples": 2}
    total = UpdateSum({"fisher": torch.zeros(2)})
    (total.total,) = ewc_sga.fisher(node, query).sums.values()
    assert_close(total.apply()["fisher"], tensor([0.625, 0.625]))


def test_ewc_sga_ascends_the_loss_and_holds_important_weights():
    batch = sample(1.0, 0, fisher=tensor([4.0, 0.0]), anchor=tensor([0.0, 7.0]))
    loss = ewc_sga.ElasticAscent(penalty=0.5)(Line(3.0, 3.0), batch)
    assert loss.item() == pytest.approx(0.25 * 4 * 9 - math.log(2))


def test_mode_degrades_towards_the_second_model():
    model = Model(None, {"w": tensor([1.0, 3.0])}, frozenset("a"))
    blended = mode.blend(model, Model(None, {"w": tensor([21.0, 3.0])}, frozenset("b")), 0.05)
    assert_close(blended.weights["w"], tensor([2.0, 3.0]))
    assert blended.ancestry == {"a", "b"}


def test_fedkdu_mixes_the_softened_teacher_with_the_labels():
    batch = sample(1.0, 0, teacher=tensor([[2 * LN3, 0.0]]))
    loss = fedkdu.DistillationLoss(temperature=2, alpha=0.25)(Line(0.0, 0.0), batch)
    soft = 4 * (0.75 * math.log(1.5) + 0.25 * math.log(0.5))
    assert loss.item() == pytest.approx(0.75 * soft + 0.25 * math.log(2))


def test_knot_groups_like_clients_at_even_sizes():
    points = np.array([[10, 0.1], [90, 0.9], [12, 0.2], [100, 1.0]])
    assert knot.assign(points, 2) == [0, 1, 0, 1]
    crowded = np.array([[0, 0], [1, 0], [2, 0], [3, 0], [4, 0], [5, 0], [100, 1.0]])
    assert sorted(np.bincount(knot.assign(crowded, 3))) == [2, 2, 3]
    assert sorted(knot.assign(np.ones((4, 2)), 2)) == [0, 0, 1, 1]


def test_fedgkts_gate_stops_images_of_a_forgotten_class():
    logits = tensor([[0.9, 0.095, 0.005], [0.5, 0.48, 0.02], [0.005, 0.005, 0.99]]).log()
    assert fedgkt.gate(logits, tensor([False, False, True]), 0.01).tolist() == [1, 0, 0]


def test_a_leavers_classes_are_its_commonest_and_those_above_the_share():
    models = SimpleNamespace(leaver_counts=tensor([[80.0, 15, 5, 0], [0, 0, 1, 2]]))
    assert TeacherStudent.leavers_classes(models, 0.1).tolist() == [True, True, True, True]
    assert TeacherStudent.leavers_classes(models, 0.9).tolist() == [True, False, False, True]


def test_fedbadt_follows_the_bad_teacher_on_the_leavers_images_alone():
    good, bad = tensor([[LN3, 0.0]] * 2), torch.zeros(2, 2)
    loss = fedbadt.two_teachers(good, bad, student=good, leaves=tensor([False, True]))
    assert loss.item() == pytest.approx((0.5 * math.log(0.5 / 0.75) + 0.5 * math.log(2)) / 2)


@pytest.mark.parametrize(("sign", "expected"), [(1, 2 + 1.3), (-1, -2 + 1.3)])
def test_fedmms_noise_lowers_or_raises_the_error_and_stays_small(sign, expected):
    images = tensor([[[3.0, 4.0]], [[1.0, 0.0]]])
    assert fedmm.noise_loss(tensor(2.0), images, sign, 0.1).item() == pytest.approx(expected)
