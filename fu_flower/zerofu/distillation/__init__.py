"""Data-free distillation: ZeroFU's Algorithm 2, which the server or a client can run."""

from collections.abc import Callable, Sequence

from torch import Tensor

from fu_flower.engine import Hardware, Weights, repeat, seeded, snapshot
from fu_flower.models.architecture import Architecture
from fu_flower.utils.hashing import derive_seed
from fu_flower.zerofu.distillation.moment_generator import MomentGenerator, choose_slots
from fu_flower.zerofu.distillation.recipes import GuidedRecipe, LiteralRecipe, RehearsalRecipe
from fu_flower.zerofu.distillation.teacher_student import TeacherStudent
from fu_flower.zerofu.moments import Moments, pooled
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
    return _train(recipe, models, options, seed)


def rehearse_and_distil(
    original: TeacherStudent,
    moments: Sequence[Moments | None],
    rehearse: Callable[[Callable[[Tensor, Tensor], Tensor], list[Tensor]], Weights],
    options: ZeroFUOptions,
    seed: int,
) -> Weights:
    """Return the weights of a student by the `rehearsal` recipe, on the CPU.

    Args:
        original: Its teacher is the original. Its student is not used.
        moments: The class moments of each retained client, or None where the run has none.
        rehearse: Repeats the federated training. It is given a function from classes and slots to
            images, and the slots of each retained client's samples in the order of their classes.
        options: ZeroFU's options.
        seed: The seed of the generator and of the distillation.
    """
    overall = pooled(filter(None, moments), original.architecture.classes)
    with seeded(derive_seed(seed, "generator")):
        generator = MomentGenerator(original, overall, options)
    generator.fit(derive_seed(seed, "moments"))
    with seeded(derive_seed(seed, "herding")):
        slots = choose_slots(generator, original.retained_counts, moments)
    rehearsed = original.with_teacher(rehearse(generator.images, slots))
    recipe = RehearsalRecipe(original, rehearsed, generator, options)
    return _train(recipe, rehearsed, options, seed)


def _train(
    recipe: GuidedRecipe | LiteralRecipe | RehearsalRecipe,
    models: TeacherStudent,
    options: ZeroFUOptions,
    seed: int,
) -> Weights:
    state, hardware = recipe.state, models.hardware
    repeat(recipe.round, options.rounds, state=state, hardware=hardware, seed=seed, label="zerofu")
    return {name: value.cpu() for name, value in snapshot(models.student).items()}
