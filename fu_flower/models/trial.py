"""Trying a user's own network on the sizes of batch that it will get, before any training."""

import torch

from fu_flower.engine import seeded
from fu_flower.models.architecture import Architecture
from fu_flower.models.networks import build
from fu_flower.tasks import task_of
from fu_flower.utils import importing
from fu_flower.utils.errors import BadInput, describe

_SCORED_AT_ONCE = 128


def try_batches(architecture: Architecture, batch_size: int) -> None:
    """Raise BadInput if a user's backbone fails, or gives another shape, on some size of batch.

    The last batch of an epoch or of a prediction can have any size, so the sizes are the smallest
    and the largest, and those that a wrong axis could be taken for.
    """
    task = task_of(architecture)
    if not importing.is_reference(task.factory_name(architecture.backbone or "")):
        return
    network = build(architecture)
    has_statistics = any("running_mean" in name for name in network.state_dict())
    small = {1, 2, 3, min(architecture.classes, batch_size)}
    scored = {*small, max(1, _SCORED_AT_ONCE // (architecture.frames or 1))}
    trained = {*small, batch_size} if not has_statistics else {*small, batch_size + 1} - {1}
    width = None
    for is_training, sizes in ((False, scored), (True, trained)):
        for size in sorted(sizes, key=lambda size: size != 2):
            inputs = network.prepare({task.key: torch.from_numpy(task.blank_samples(size))})
            try:
                with seeded(0), torch.set_grad_enabled(is_training):
                    features = network.train(is_training).backbone(inputs)
                    if features.requires_grad:
                        features.sum().backward()
                width = width or features.shape[-1]
                cause = f"it gives the shape {tuple(features.shape)}, and not ({size}, {width})"
                if features.shape == (size, width):
                    continue
            except Exception as error:
                cause = describe(error)
            raise BadInput(
                f"model.name={architecture.backbone} fails on a batch of {size} in "
                f"{'training' if is_training else 'evaluation'} mode: {cause}. It must take any "
                "number of samples, so look for `squeeze()` without an axis, and for fixed sizes."
            )
