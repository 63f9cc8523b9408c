"""What ZeroFU's student and generator optimise, under either recipe."""

from dataclasses import dataclass

from torch import Tensor

from fu_flower.engine import distillation_loss
from fu_flower.zerofu.distillation.losses import a_loss, f_loss
from fu_flower.zerofu.distillation.pair import View
from fu_flower.zerofu.network import Modulation
from fu_flower.zerofu.options import ZeroFUSettings


@dataclass(frozen=True)
class Objective:
    """The three losses, with their weights."""

    settings: ZeroFUSettings

    def f_loss(
        self, teacher: View, student: View, client: Modulation, leaver: Modulation
    ) -> Tensor:
        """FLoss between the student as a retained `client` and the teacher as the `leaver`."""
        loss = f_loss(client(student.features), leaver(teacher.features))
        return loss * float(self.settings.feature_loss)

    def student_loss(
        self, teacher: View, student: View, client: Modulation, leaver: Modulation, target: Tensor
    ) -> Tensor:
        """Eq. 19, with `target` as the teacher's logits."""
        settings = self.settings
        return (
            self.f_loss(teacher, student, client, leaver)
            + settings.beta
            * distillation_loss(target, student.logits(client), settings.temperature)
            + settings.gamma * a_loss(teacher.maps, student.maps)
        )
