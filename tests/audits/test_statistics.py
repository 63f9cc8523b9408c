import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from skimage import metrics as images
from sklearn import metrics

from fu_flower.audits.features import record_attack
from fu_flower.audits.model_set import Measurements
from fu_flower.audits.server_metrics import distances, first_round_at, inconsistency
from fu_flower.stats import membership
from fu_flower.stats.estimate import Estimate, wilson_interval
from fu_flower.stats.similarity import image_similarity
from fu_flower.store.metrics import learning_curve

seeds = st.integers(0, 2**32 - 1)


@given(st.integers(1, 500).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n))))
def test_wilsons_interval_is_scipys(case):
    expected = stats.binomtest(*case).proportion_ci(method="wilson")
    assert wilson_interval(case[0] / case[1], case[1]) == pytest.approx(tuple(expected), abs=1e-9)


@given(seeds)
def test_a_difference_has_the_error_of_a_paired_t_test(seed):
    scores = np.random.default_rng(seed).normal(size=(3, 25))
    paired = stats.ttest_rel(scores[0], scores[1:].mean(axis=0))
    difference, variance = Estimate.of_means(scores).difference(0, [1, 2])
    assert difference / variance**0.5 == pytest.approx(paired.statistic)


def test_pooling_clients_weighs_them_by_size_and_keeps_a_missing_figure_missing():
    a, b = np.array([[1.0, 0, 1], [np.nan] * 3]), np.array([[0.0, 0, 1, 0, 0], [1.0] * 5])
    pooled = Estimate.of_terms(sum(Estimate.of_means(scores).as_terms() for scores in (a, b)))
    assert (pooled.samples, pooled.values) == (8, [pytest.approx(3 / 8), None])
    expected = (3 / 8 * stats.sem(a[0])) ** 2 + (5 / 8 * stats.sem(b[0])) ** 2
    assert pooled.covariance[0][0] == pytest.approx(expected)


@given(seeds, st.sampled_from([0.0, 0.01, 0.1, 0.5, 1.0]))
def test_auc_and_tpr_are_scikit_learns_with_ties(seed, fpr):
    rng = np.random.default_rng(seed)
    members, others = rng.normal(0.5, 1, 150).round(1), rng.normal(0, 1, 200).round(1)
    truth, scores = np.arange(350) < 150, np.concatenate([members, others])
    auc = membership.auc(members[None], others[None]).values[0]
    assert auc == pytest.approx(metrics.roc_auc_score(truth, scores))
    fprs, tprs, _ = metrics.roc_curve(truth, scores, drop_intermediate=False)
    assert membership.true_positives(members, others, fpr).mean() == pytest.approx(
        tprs[fprs <= fpr].max()
    )


def test_delongs_variance_is_near_scipys_bootstrap():
    rng = np.random.default_rng(0)
    members, others = rng.normal(1, 1, 80), rng.normal(0, 1, 60)

    def auc(a, b, axis):
        return stats.mannwhitneyu(a, b, axis=axis).statistic / (80 * 60)

    drawn = stats.bootstrap(
        (members, others), auc, n_resamples=2000, method="basic", random_state=0
    )
    variance = membership.auc(members[None], others[None]).covariance[0][0]
    assert variance**0.5 == pytest.approx(drawn.standard_error, rel=0.07)


def test_the_scores_rank_samples_as_rmias_share_of_a_population_does():
    rng = np.random.default_rng(0)
    target, references = rng.normal(0, 3, 60), rng.normal(0, 3, (2, 60))
    outside = stats.logistic.cdf(references).mean(axis=0)
    ratio = stats.logistic.cdf(target) / (1.3 / 2 * outside + 0.7 / 2)
    shares = (ratio[:, None] / ratio > 1).mean(axis=1)
    assert np.array_equal(membership.rmia_scores(target, references).argsort(), shares.argsort())


def test_matching_removes_a_shift_in_labels_that_would_pass_for_membership():
    members, others = np.repeat([0, 1, 2], [300, 60, 10]), np.repeat([0, 1], [50, 50])
    assert membership.auc(-members[None] * 1.0, -others[None] * 1.0).values[0] > 0.6
    inside, outside = membership.match_strata(members, others, np.random.default_rng(0))
    auc = membership.auc(-members[inside][None] * 1.0, -others[outside][None] * 1.0)
    assert auc.values[0] == pytest.approx(0.5, abs=0.01)


def test_the_logistic_attack_has_scikit_learns_precision_and_recall():
    retained = {"a": {"0": torch.tensor([[1.0]] * 10 + [[-1.0]] * 10)}}
    signs = [1, 1, 1, -1, 1, 1, -1, -1]
    measurements = Measurements()
    record_attack(measurements, retained, {"b": {"0": torch.tensor(signs)[:, None].float()}}, 0)
    truth, accused = np.arange(8) < 4, np.array(signs) > 0
    assert measurements.metrics["mia_precision"] == metrics.precision_score(truth, accused) == 0.6
    assert measurements.metrics["mia_recall"] == metrics.recall_score(truth, accused) == 0.75


def test_likeness_is_scikit_images_and_finite_for_a_copy():
    one, other = np.random.default_rng(0).integers(0, 256, (2, 16, 16, 3), dtype=np.uint8)
    expected = images.mean_squared_error(one, other), images.peak_signal_noise_ratio(one, other)
    assert image_similarity(one, other)[:2] == pytest.approx(expected)
    assert image_similarity(one, one) == pytest.approx((0, 58.92, 1), abs=0.01)


def test_weight_distance_by_layer_on_a_worked_case():
    reference = {"a.weight": torch.tensor([3.0]), "a.bias": torch.tensor([4.0])}
    reference |= {"b.weight": torch.tensor([12.0]), "b.running_var": torch.tensor([1.0])}
    moved = reference | {"a.bias": torch.tensor([5.0]), "b.running_var": torch.tensor([9.0])}
    assert distances(moved, reference) == pytest.approx({"": 1 / 13, "a": 1 / 5, "b": 0})


def test_di_and_convergence_on_cases_worked_by_hand():
    assert inconsistency([0.1, -0.3, 0.2], 0.1) == pytest.approx(2 / 3)  # The variance of 1, 3, 2.
    lines = [
        {"round": 1, "val_acc_before": 0.9},
        {"round": 2, "val_acc_before": 0.5, "val_acc": 0.8},
    ]
    assert learning_curve(lines) == {0: 0.9, 1: 0.5, 2: 0.8}
    assert [first_round_at(learning_curve(lines), wanted) for wanted in (0.5, 0.6, 0.85)] == [
        1,
        2,
        None,
    ]
