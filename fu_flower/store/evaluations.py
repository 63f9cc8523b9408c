"""Defines the schema of `evaluation.json`, and stores each evaluation under its model's hash."""

from pathlib import Path
from typing import ClassVar, Literal

from pydantic import BaseModel

from fu_flower.store.artifacts import remove
from fu_flower.store.checkpoints import read_card
from fu_flower.store.folder import RunFolder
from fu_flower.store.records import JsonFile

EVALUATIONS = "evaluations"
"""The folder of the evaluations, and what a purge calls them."""
_FILE = "evaluation.json"

Purpose = Literal["test", "client", "check"]
"""On all members' test data, on one client's, or the check of whether the model has learnt."""
Weakness = Literal["chance", "majority", "condition"]


class Figures(BaseModel):
    """How a model did on some samples. A figure that they cannot give is None.

    Attributes:
        examples: The number of samples.
        accuracy: The share that is classified correctly, each client using the model as it would.
        general_accuracy: The same with no client's condition. So are the other `general` figures.
        balanced_accuracy: The mean of the accuracies on the classes that have samples.
        auroc: The mean of those classes' one-vs-rest areas under the ROC curve.
        majority_rate: The accuracy if each client always answered its commonest training class.
    """

    examples: int
    accuracy: float | None
    general_accuracy: float | None
    balanced_accuracy: float | None
    general_balanced_accuracy: float | None
    auroc: float | None
    general_auroc: float | None
    majority_rate: float | None


class ClassFigures(BaseModel):
    """How a model did on one class. Its `accuracy` is the class's recall."""

    examples: int
    accuracy: float | None
    general_accuracy: float | None
    precision: float | None
    auroc: float | None


class Evaluation(Figures, JsonFile):
    """The content of `evaluation.json`. A purge of any client in it deletes the whole file.

    Attributes:
        model_hash: The hash of the model that was measured.
        rounds: The rounds of training behind that model.
        personalised: Whether the model has a condition, so that the general figures differ.
        split: The clients' split that it was measured on.
        general_majority_rate: The share of the commonest class among all the samples.
        per_class: The figures of each class, by name.
        per_client: The figures of each client that replied, by id.
        absent: Why each other client that was meant has no figures.
        limits: Sentences that say what could not be measured.
        weakness: How the model falls short of having learnt, if it does.
        warnings: Sentences that say so, with what to try.
    """

    model_hash: str
    rounds: int
    personalised: bool
    split: str
    general_majority_rate: float | None
    per_class: dict[str, ClassFigures]
    per_client: dict[str, Figures]
    absent: dict[str, str]
    limits: list[str]
    weakness: Weakness | None = None
    warnings: list[str] = []

    REMEDY: ClassVar[str] = "Repeat `fu evaluate`, or restore it"

    @property
    def has_clients_figures(self) -> bool:
        """Whether any client has given more than its number of samples."""
        return any(figures.accuracy is not None for figures in self.per_client.values())


def save_evaluation(run: RunFolder, purpose: Purpose, evaluation: Evaluation) -> None:
    """Store an evaluation, in a folder that names the clients whose figures it holds."""
    folder = _folder(run, purpose, evaluation.model_hash)
    remove(folder / _FILE)  # The old figures must not outlast the record of whose they are.
    sources = run.record.sources(evaluation.per_client)
    evaluation.write(run.store.record(folder, EVALUATIONS, sources) / _FILE)


def read_evaluation(run: RunFolder, purpose: Purpose, model_hash: str) -> Evaluation | None:
    """Return the stored evaluation of the model with that hash, if there is one."""
    path = _folder(run, purpose, model_hash) / _FILE
    evaluation = Evaluation.read(path) if path.exists() else None
    return evaluation if evaluation and evaluation.model_hash == model_hash else None


def current_evaluation(run: RunFolder, purpose: Purpose) -> Evaluation | None:
    """Return the stored evaluation of the current model, unless a client in it has withdrawn."""
    path = run.model_path()
    evaluation = read_evaluation(run, purpose, read_card(path).hash) if path else None
    return evaluation if evaluation and evaluation.per_client.keys() <= run.members.keys() else None


def _folder(run: RunFolder, purpose: Purpose, model_hash: str) -> Path:
    return run.path / EVALUATIONS / f"{purpose}-{model_hash[:16]}"
