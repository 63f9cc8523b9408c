"""Data-free distillation. `distil` is ZeroFU's Algorithm 2, for the server and clients alike."""

from torch import Tensor

from fu_flower.engine import Hardware, Weights, repeat, seeded, snapshot
from fu_flower.models.architecture import Architecture
from fu_flower.utils.hashing import derive_seed
from fu_flower.zerofu.distillation.guided import Guided
from fu_flower.zerofu.distillation.literal import Literal
from fu_flower.zerofu.distillation.pair import TeacherStudent
from fu_flower.zerofu.options import ZeroFUSettings


def distil(
    architecture: Architecture,
    weights: Weights,
    retained: Tensor,
    leavers: Tensor,
    settings: ZeroFUSettings,
    hardware: Hardware,
    seed: int,
) -> Weights:
    """Return a student of `weights` for the clients whose label counts are in `retained`."""
    pair = TeacherStudent(
        architecture, weights, retained, leavers, hardware, derive_seed(seed, "student")
    )
    with seeded(derive_seed(seed, "generator")):
        recipe = (Guided if settings.recipe == "guided" else Literal)(pair, settings)
    repeat(
        recipe.round,
        settings.rounds,
        state=recipe.state,
        hardware=hardware,
        seed=seed,
        label="zerofu",
    )
    return {name: value.cpu() for name, value in snapshot(pair.student).items()}
