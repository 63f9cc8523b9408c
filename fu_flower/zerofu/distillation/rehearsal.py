"""The recipe `rehearsal`: training again on generated samples, and then ZeroFU's Algorithm 2.

The manual's page on ZeroFU gives its reasons.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fu_flower.engine import (
    Batch,
    Loss,
    Optimiser,
    State,
    Weights,
    distillation_loss,
    repeat,
    seeded,
    snapshot,
)
from fu_flower.engine.resampling import resize
from fu_flower.models import build
from fu_flower.utils.hashing import derive_seed
from fu_flower.zerofu.distillation.generator import Sampler
from fu_flower.zerofu.distillation.kept_layers import confine, cut, low_layers
from fu_flower.zerofu.distillation.losses import Objective, class_damping
from fu_flower.zerofu.distillation.moment_generator import (
    MomentGenerator,
    gaussian_features,
    slots_for,
)
from fu_flower.zerofu.distillation.pool import Pool, choose_slots
from fu_flower.zerofu.distillation.teacher_student import (
    BackboneOutput,
    DistillationBatch,
    TeacherStudent,
)
from fu_flower.zerofu.moments import FixedFeatures, Moments, pooled
from fu_flower.zerofu.network import Conditioned, PersonalisedLoss
from fu_flower.zerofu.options import ZeroFUOptions

_MIXING = 0.5
"""The greatest share of another sample in a mix. Unmixed samples are easier than real ones."""
_LOGIT_DRIFT, _FEATURE_DRIFT = 3.0, 200.0
"""The weights that hold the student to the rehearsal on the leavers' classes."""
_FEATURE_WEIGHT = 0.2
"""At its full weight FLoss passes on features from which a refitted head restores the leaver."""
_CONFINING_IMAGES = 500
_PLENTY = 2000
"""With so many retained samples of a class, retraining knows it far better than a rehearsal can."""


class _Pace(NamedTuple):
    """Holds the stand-ins' `mixing` and the student's `lr`.

    If it `holds_all`, the student keeps to the rehearsal even on a class without moments.
    """

    mixing: float
    lr: float
    holds_all: bool


_ON_KEPT_LAYERS, _ON_FEATURES = _Pace(_MIXING, 1e-3, False), _Pace(1.0, 1e-3, False)
_ON_PIXELS = _Pace(0.0, 3e-4, True)
"""Where every layer learns, the student takes on the teacher's features, and so the leaver's."""


class Rehearsal:
    """Makes the samples for a rehearsal of the training, and distils the original into its result.

    Args:
        original: Its teacher is the original. Its student is not used.
        first: The weights from which the original's training began.
        moments: The class moments of each retained client, or None where the run has none.
        options: ZeroFU's options.
        seed: The seed of the samples and of the distillation.

    Attributes:
        kept: The weights that the rehearsal starts with and leaves unchanged.
        mixing: The greatest share of another sample in each of a stand-in's.
        slots: The places in the pool of each retained client's samples, in the order of classes.
    """

    def __init__(
        self,
        original: TeacherStudent,
        first: Weights,
        moments: Sequence[Moments | None],
        options: ZeroFUOptions,
        seed: int,
    ) -> None:
        self._original, self._options, self._seed = original, options, seed
        shape, teacher = original.architecture, snapshot(original.teacher)
        fixed = sum(FixedFeatures(shape).widths)
        has_backbones = all(client.mean.shape[1] > fixed for client in moments if client)
        features = slice(fixed, None) if has_backbones else slice(fixed)
        moments = [client and client.of(features) for client in moments]
        self._overall = pooled(filter(None, moments), shape.classes)
        teacher = {name: value.cpu() for name, value in teacher.items()}
        if has_backbones:
            self.kept = {name: v for name, v in first.items() if name.startswith("backbone.")}
        else:
            self.kept = low_layers(shape, teacher, options.kept_layers)
        self._pace = _ON_FEATURES if has_backbones else _ON_KEPT_LAYERS if self.kept else _ON_PIXELS
        self.mixing = self._pace.mixing
        self._can_teach = all(value.equal(teacher[name]) for name, value in self.kept.items())
        with seeded(derive_seed(seed, "generator")):
            self._pool, self.slots = (
                self._of_features(moments) if has_backbones else self._of_images(moments, first)
            )

    def _of_images(
        self, moments: Sequence[Moments | None], first: Weights
    ) -> tuple[Pool, list[Tensor]]:
        """Return a pool of both kinds of image. The stand-ins get only the generator's."""
        original, shape = self._original, self._original.architecture
        generator = MomentGenerator(shape, self._overall, self._options, original.hardware)
        learnt = generator.learnt_images(derive_seed(self._seed, "moments"))

        def inputs(images: Tensor) -> Tensor:
            return original.teacher.task.normalise(resize(images, shape.image_size))

        if self.kept:
            some = learnt.flatten(0, 1)[:: max(1, learnt.shape[:2].numel() // _CONFINING_IMAGES)]
            self.kept = confine(original.teacher, self.kept, first, inputs(some))
        stem = cut(original.teacher, self.kept)
        images = torch.cat([learnt, generator.gaussian_images()], dim=1)
        pool = Pool(images, lambda batch: stem(inputs(batch)))
        counts = original.retained_counts
        return pool, choose_slots(lambda n: generator.features(learnt[n]), counts, moments)

    def _of_features(self, moments: Sequence[Moments | None]) -> tuple[Pool, list[Tensor]]:
        """Return a pool of the published backbone's features."""
        original, slots = self._original, slots_for(self._options)
        cut(original.teacher, self.kept)
        drawn = gaussian_features(self._overall, original.architecture.classes, slots)
        pool = Pool(drawn.to(original.hardware.device), nn.Identity())
        return pool, choose_slots(lambda n: [drawn[n]], original.retained_counts, moments)

    def training(self) -> tuple[nn.Module, Loss]:
        """Return the part of the network that a rehearsal trains, and Eq. 14 on the pool."""
        part = build(self._original.architecture)
        assert isinstance(part, Conditioned)
        cut(part, self.kept)
        loss = PersonalisedLoss(self._options.embedding_loss, self._options.l2)

        def on_pool(network: Conditioned, batch: Batch) -> Tensor:
            return loss.of_inputs(network, self._pool(batch), batch)

        return part, on_pool

    def distil(self, rehearsed: Weights) -> Weights:
        """Return the weights of the student that starts from the rehearsal's, on the CPU.

        An original that has changed a pretrained backbone cannot teach on that one's features.
        """
        if not self._can_teach:
            return rehearsed
        models, options = self._original.with_teacher(rehearsed), self._options
        for network in (models.teacher, models.student):
            cut(network, self.kept)
        everything = torch.arange(models.architecture.classes)
        held = everything if self._pace.holds_all else self._overall.classes
        lr = options.lr or self._pace.lr
        recipe = _Distillation(self._original, models, self._pool, held, lr, options)
        state, hardware, seed = recipe.state, models.hardware, self._seed
        repeat(
            recipe.round, options.rounds, state=state, hardware=hardware, seed=seed, label="zerofu"
        )
        return rehearsed | {name: value.cpu() for name, value in snapshot(models.student).items()}


class _Distillation:
    """Distils the original into the rehearsal, but for what the leavers taught it.

    Args:
        original: Its teacher is the original.
        rehearsed: Its teacher is the rehearsal, and its student starts as a copy of that.
        pool: The samples.
        held: The classes on whose samples the student keeps to the rehearsal, if they were a
            leaver's. Those of a class without moments look like any class.
        lr: The student's first learning rate.
        options: ZeroFU's options.
    """

    def __init__(
        self,
        original: TeacherStudent,
        rehearsed: TeacherStudent,
        pool: Pool,
        held: Tensor,
        lr: float,
        options: ZeroFUOptions,
    ) -> None:
        self._original, self._rehearsed, self._pool = original, rehearsed, pool
        self._options, self._objective = options, Objective(options, _FEATURE_WEIGHT)
        retained, leavers = original.retained_counts, original.leaver_counts
        share = leavers.sum(0) / (leavers.sum(0) + retained.sum(0)).clamp(min=1)
        self._distrust = share / (1 + (retained.sum(0) / _PLENTY).square())
        is_held = torch.zeros_like(share).index_fill(0, held.to(share.device), 1)
        self._drift_weights = self._distrust * is_held
        self._damping = options.damping * class_damping(retained, leavers)
        self._draw_retained, self._draw_leavers = Sampler(retained), Sampler(leavers * share)

        rehearsed.student.eval()  # Mixed images would spoil BatchNorm's statistics.
        self._lr = lr
        self._optimiser = Optimiser(rehearsed.student.parameters(), "adam", self._lr)
        self._done = retained.new_zeros(())
        self.state: list[State] = [self._optimiser, rehearsed.student, self._done]

    def round(self) -> None:
        """Take `options.steps` steps of the student."""
        decay = (1 + torch.cos(math.pi * self._done / self._options.rounds)) / 2
        self._optimiser.lr.copy_(self._lr * decay)
        for _ in range(self._options.steps):
            self._optimiser.step(self._loss())
        self._done += 1

    def _loss(self) -> Tensor:
        """Return the loss of mixed samples of the retained clients, and of the leavers' classes."""
        original, rehearsed = self._original, self._rehearsed
        of_leavers = max(1, self._options.batch_size // 4)
        of_retained = self._options.batch_size - of_leavers
        clients, labels = self._draw_retained(of_retained)
        mixed, leaver = self._draw(labels, _MIXING), original.draw_leavers(of_retained)
        leavers, labels = self._draw_leavers(of_leavers)
        both = torch.cat([mixed, self._draw(labels, 0)])
        (student, now), (rehearsal, before) = (
            rehearsed.run_prepared(network, both).parted_at(of_retained)
            for network in (rehearsed.student, rehearsed.teacher)
        )
        teacher = original.run_prepared(original.teacher, mixed)
        batch = DistillationBatch(mixed, teacher, student, rehearsed.retained.rows(clients), leaver)
        drift = self._drift(before, now, leavers) * self._drift_weights[labels]
        return self._imitation(batch, rehearsal, clients) + drift.mean()

    def _imitation(
        self, batch: DistillationBatch, rehearsal: BackboneOutput, clients: Tensor
    ) -> Tensor:
        """Return Eq. 19, and KLoss with no condition."""
        original, teacher, options = self._original, batch.teacher, self._options
        as_client = teacher.logits(original.retained.rows(clients))
        personal = self._target(as_client, rehearsal.logits(batch.client))
        general = self._target(teacher.logits(teacher.general), rehearsal.logits(rehearsal.general))
        unconditioned = batch.student.logits(batch.student.general)
        loss = self._objective.student_loss(batch, personal)
        return loss + options.beta * distillation_loss(general, unconditioned, options.temperature)

    def _drift(self, before: BackboneOutput, now: BackboneOutput, leavers: Tensor) -> Tensor:
        """Return how far the student has moved from the rehearsal on each sample."""
        conditions = self._rehearsed.leavers.rows(leavers), self._rehearsed.general
        change = torch.stack([now.logits(rows) - before.logits(rows) for rows in conditions])
        turned = 1 - F.cosine_similarity(now.features, before.features)
        return _LOGIT_DRIFT * change.var(dim=2, correction=0).mean(dim=0) + _FEATURE_DRIFT * turned

    def _target(self, original: Tensor, rehearsal: Tensor) -> Tensor:
        """Return logits that follow the rehearsal as far as each class was the leavers'."""
        damped = F.log_softmax(original + self._damping, dim=1)
        return damped.lerp(F.log_softmax(rehearsal, dim=1), self._distrust)

    def _draw(self, labels: Tensor, mixing: float) -> Tensor:
        slots = torch.randint(self._pool.slots, labels.shape, device=labels.device)
        mixed = {"other_label": labels.roll(1), "other_slot": slots.roll(1)}
        mixed["mixing"] = mixing * torch.rand(labels.shape, device=labels.device)
        return self._pool({"label": labels, "slot": slots} | mixed)
