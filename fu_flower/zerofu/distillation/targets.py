"""What the student is taught: the teacher's logits, less the leaver's part in them.

Where a retained client holds a little of the leaver's main class, plain distillation hands on all
that the leaver taught about it. Both corrections here use label counts alone.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fu_flower.zerofu.distillation.pair import TeacherStudent, View, shares
from fu_flower.zerofu.network import Features, Modulation
from fu_flower.zerofu.options import ZeroFUSettings

_FLOOR = 1e-6


def class_damping(retained: Tensor, leavers: Tensor) -> Tensor:
    """Return the log of each class's highest share among the retained, over its highest among all.

    It is 0 unless the class mattered more to a leaver than to any retained client.
    """
    kept = shares(retained).amax(dim=0)
    return torch.log((kept + _FLOOR) / (kept.maximum(shares(leavers).amax(dim=0)) + _FLOOR))


def stand_ins(retained: Tensor, leavers: Tensor) -> Tensor:
    """Return each leaver's weights for the retained conditions and, last, for the general one.

    A retrained model never met the leaver's condition, and treats it like those that it resembles.
    """
    likeness = (F.normalize(leavers) @ F.normalize(retained).T).square()
    weights = likeness / likeness.sum(dim=1, keepdim=True).clamp(min=1)
    return torch.cat([weights, 1 - weights.sum(dim=1, keepdim=True)], dim=1)


class Targets:
    """The logits to imitate. Neither kind asks the teacher under a leaver's condition."""

    def __init__(self, pair: TeacherStudent, settings: ZeroFUSettings) -> None:
        self._settings = settings
        self._damping = class_damping(pair.retained_counts, pair.leaver_counts)
        self._stand_ins = stand_ins(pair.retained_counts, pair.leaver_counts)
        self._known = Modulation(*map(torch.cat, zip(pair.retained, pair.general, strict=True)))

    def as_retained(self, teacher: View, client: Modulation) -> Tensor:
        """Return the target under a retained client's condition."""
        return teacher.logits(client) + self._settings.damping * self._damping

    def as_leaver(self, teacher: View, leavers: Tensor) -> Tensor:
        """Return the target under the condition of each image's leaver."""
        under_each = self._known(teacher.features[:, None])
        personal = (self._stand_ins[leavers, :, None] * under_each).sum(dim=1)
        logits = teacher.network.classify(Features(personal, teacher.general(teacher.features)))
        return logits + self._settings.leaver_damping * self._damping
