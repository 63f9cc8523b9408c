"""Data-free distillation: ZeroFU's Algorithm 2, which the server or a client can run."""

from torch import Tensor

from fu_flower.engine import Hardware, Weights, repeat, seeded, snapshot
from fu_flower.models.architecture import Architecture
from fu_flower.utils.hashing import derive_seed
from fu_flower.zerofu.distillation.recipes import GuidedRecipe, LiteralRecipe
from fu_flower.zerofu.distillation.teacher_student import TeacherStudent
from fu_flower.zerofu.options import ZeroFUOptions


def distil(
    architecture: Architecture,
    weights: Weights,
    retained: Tensor,
    leavers: Tensor,
    options: ZeroFUOptions,
    hardware: Hardware,
    seed: int,
) -> Weights:
    """Distil a conditioned model into a fresh student that serves the retained clients.

    Args:
        architecture: The architecture of the teacher and the student.
        weights: The teacher's weights.
        retained: The label counts of the clients that stay, with a row for each.
        leavers: The label counts of the clients that leave, with a row for each.
        options: ZeroFU's options, which choose the recipe. `rehearsal` gives way to `guided`.
        hardware: Where to train.
        seed: The seed of the student, the generator and their training.

    Returns:
        The student's weights, on the CPU.
    """
    student_seed = derive_seed(seed, "student")
    models = TeacherStudent(architecture, weights, retained, leavers, hardware, student_seed)
    with seeded(derive_seed(seed, "generator")):
        recipe = (LiteralRecipe if options.recipe == "literal" else GuidedRecipe)(models, options)
    state = recipe.state
    repeat(recipe.round, options.rounds, state=state, hardware=hardware, seed=seed, label="zerofu")
    return {name: value.cpu() for name, value in snapshot(models.student).items()}
