"""Data-free distillation: ZeroFU's Algorithm 2, which the server or a client can run."""

from collections.abc import Callable, Sequence

from torch import Tensor

from fu_flower.engine import Hardware, Weights, repeat, seeded, snapshot
from fu_flower.models.architecture import Architecture
from fu_flower.utils.hashing import derive_seed
from fu_flower.zerofu.distillation.guided import GuidedRecipe
from fu_flower.zerofu.distillation.herding import choose_slots
from fu_flower.zerofu.distillation.literal import LiteralRecipe
from fu_flower.zerofu.distillation.moment_generator import MomentGenerator
from fu_flower.zerofu.distillation.rehearsal import RehearsalRecipe
from fu_flower.zerofu.distillation.teacher_student import TeacherStudent
from fu_flower.zerofu.moments import Moments, pooled
from fu_flower.zerofu.options import ZeroFUOptions


def distil(
    architecture: Architecture,
    weights: Weights,
    retained: Tensor,
    leavers: Tensor,
    settings: ZeroFUOptions,
    hardware: Hardware,
    seed: int,
) -> Weights:
    """Distil a conditioned model into a fresh student that serves the retained clients.

    Args:
        architecture: The architecture of the teacher and the student.
        weights: The teacher's weights.
        retained: The label counts of the clients that stay, with a row for each.
        leavers: The label counts of the clients that leave, with a row for each.
        settings: ZeroFU's options, which choose the recipe. `rehearsal` gives way to `guided`.
        hardware: Where to train.
        seed: The seed of the student, the generator and their training.

    Returns:
        The student's weights, on the CPU.
    """
    models = TeacherStudent(
        architecture, weights, retained, leavers, hardware, derive_seed(seed, "student")
    )
    with seeded(derive_seed(seed, "generator")):
        recipe = (LiteralRecipe if settings.recipe == "literal" else GuidedRecipe)(models, settings)
    return _train(recipe, models, settings, seed)


def rehearse_and_distil(
    original: TeacherStudent,
    moments: Sequence[Moments | None],
    rehearse: Callable[[Callable[[Tensor, Tensor], Tensor], list[Tensor]], Weights],
    settings: ZeroFUOptions,
    seed: int,
) -> Weights:
    """Return the weights of a student by the `rehearsal` recipe, on the CPU.

    Args:
        original: Its teacher is the original. Its student is not used.
        moments: The class moments of each retained client, or None where the run has none.
        rehearse: Repeats the federated training. It is given a function from classes and slots to
            images, and the slots of each retained client's samples in the order of their classes.
        settings: ZeroFU's options.
        seed: The seed of the generator and of the distillation.
    """
    of_all = pooled(filter(None, moments), original.architecture.classes)
    with seeded(derive_seed(seed, "generator")):
        generator = MomentGenerator(original, of_all, settings)
    generator.fit(derive_seed(seed, "moments"))
    with seeded(derive_seed(seed, "herding")):
        slots = choose_slots(generator, original.retained_counts, moments)
    rehearsed = original.with_teacher(rehearse(generator.images, slots))
    return _train(
        RehearsalRecipe(original, rehearsed, generator, settings), rehearsed, settings, seed
    )


def _train(
    recipe: GuidedRecipe | LiteralRecipe | RehearsalRecipe,
    models: TeacherStudent,
    settings: ZeroFUOptions,
    seed: int,
) -> Weights:
    repeat(
        recipe.round,
        settings.rounds,
        state=recipe.state,
        hardware=models.hardware,
        seed=seed,
        label="zerofu",
    )
    return {name: value.cpu() for name, value in snapshot(models.student).items()}
