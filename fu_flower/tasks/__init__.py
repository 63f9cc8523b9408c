"""The kinds of input that a model can take, each described by one `Task`.

To add a kind, write its `Task` in a file here, add a line to `TASKS`, and add a reader in
`fu_flower.data.readers` that returns its samples. This package loads neither NumPy nor PyTorch
until a task is used.
"""

import pkgutil
from collections.abc import Iterable
from functools import reduce

from fu_flower.tasks.base import HasNormalisation, HasShape, InputShape, Task, TaskSpec
from fu_flower.utils.errors import unknown

__all__ = ["TASKS", "InputShape", "Task", "TaskSpec", "merged_task", "task_of"]

TASKS = {
    "image": "fu_flower.tasks.image:ImageTask",
    "video": "fu_flower.tasks.video:VideoTask",
    "table": "fu_flower.tasks.table:TableTask",
    "text": "fu_flower.tasks.text:TextTask",
    "token": "fu_flower.tasks.text:TokenTask",
}
"""The class of each task, by the task's name."""


def task_of(shape: HasShape) -> Task:
    """Return the task that a stored shape describes.

    Args:
        shape: An `Architecture`, an `InputSpec`, a client's `Profile` or an `InputShape`.

    Returns:
        The task, which knows the shape of its samples, and an architecture's normalisation.

    Raises:
        BadInput: If `TASKS` has no task of that name, or the normalisation does not suit it.
    """
    name = shape.task.name if shape.task else "video" if shape.frames else "image"
    if name not in TASKS:
        raise unknown("task", name, TASKS)
    task_class: type[Task] = pkgutil.resolve_name(TASKS[name])
    task = task_class.from_shape(shape)
    if isinstance(shape, HasNormalisation) and (shape.mean or shape.std):
        return task.with_normalisation(shape.mean, shape.std)
    return task


def merged_task(shapes: Iterable[HasShape]) -> Task:
    """Return the one task to which the data of all clients can be brought.

    Raises:
        BadInput: If no model can take all these shapes.
    """
    return reduce(lambda one, other: task_of(one.merge(other)), map(task_of, shapes))
