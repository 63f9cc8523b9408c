"""One reading of a source: the choices that steer it, and its account of what it used and left."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from pydantic import BaseModel

from fu_flower.settings import Settings
from fu_flower.settings.schema import DataSettings, ModelSettings
from fu_flower.tasks.depth import Depth

Kind = Literal["file", "row", "column", "sample"]
ColumnKind = Literal["numbers", "categories", "ids"]
_MOST_KEPT, _MOST_SHOWN, _MOST_COLUMNS = 1000, 3, 20
_ALWAYS_STATED = ("label", "client", "group")
_ROLES = (*_ALWAYS_STATED, "domain", "split", "id")


class LeftOut(BaseModel):
    """Things of one kind that are left out for one reason. `names` has the first thousand."""

    kind: Kind
    reason: str
    count: int
    names: list[str]

    def line(self, is_named: bool) -> str:
        """Return a sentence on them. Only columns are always named, as other names may be ids."""
        most = _MOST_COLUMNS if self.kind == "column" else _MOST_SHOWN * is_named
        names = f" ({list_some(self.names, most, self.count)})" if most and self.names else ""
        counted = f"{self.count:,} {self.kind}{'s' * (self.count != 1)}"
        return f"Left out, {self.reason}: {counted}{names}."


class Question(BaseModel):
    """A doubt about a source. `answers` says what each of some settings of `data.*` would mean.

    `data.accept` with its `topic` keeps the reader's guess.
    """

    topic: str
    text: str
    answers: dict[str, str]


class Account(BaseModel):
    """What a reader did with a source.

    Attributes:
        origins: Where the values of each role come from, such as "the column `dx`".
        notes: Sentences on how the samples are read.
        warnings: Sentences on fallbacks that are sound, but may surprise.
        questions: What could be read in several ways.
        kinds: The kind of each column of features that is not empty.
        normalisation: The mean and std that a PyTorch data set had applied, which were undone.
    """

    origins: dict[str, str] = {}
    notes: list[str] = []
    left_out: list[LeftOut] = []
    warnings: list[str] = []
    questions: list[Question] = []
    kinds: dict[str, ColumnKind] = {}
    normalisation: tuple[float, float] | None = None

    def leave_out(
        self, kind: Kind, reason: str, names: Sequence[object], warns: bool = False
    ) -> None:
        """Record what is left out, if anything is. `warns` marks what looks like data."""
        if not names:
            return
        kept = [_as_text(name) for name in names[:_MOST_KEPT]]
        self.left_out.append(LeftOut(kind=kind, reason=reason, count=len(names), names=kept))
        if warns:
            self.warnings.append(self.left_out[-1].line(is_named=kind == "row"))

    def note(self, text: str) -> None:
        """Record a sentence on how the samples are read."""
        self.notes += [_as_text(text)] * (_as_text(text) not in self.notes)

    def warn(self, text: str) -> None:
        """Record a warning."""
        self.warnings = list(dict.fromkeys([*self.warnings, _as_text(text)]))

    def ask(self, topic: str, text: str, answers: dict[str, str]) -> None:
        """Record a question."""
        answers = {_as_text(setting): meaning for setting, meaning in answers.items()}
        self.questions.append(Question(topic=topic, text=_as_text(text), answers=answers))

    def __add__(self, other: "Account") -> "Account":
        return Account(
            origins=self.origins | other.origins,
            notes=self.notes + other.notes,
            left_out=self.left_out + other.left_out,
            warnings=self.warnings + other.warnings,
            questions=self.questions + other.questions,
            kinds=self.kinds | other.kinds,
            normalisation=self.normalisation or other.normalisation,
        )

    def lines(self, is_named: bool = True) -> list[str]:
        """Return the account in sentences, without its warnings."""
        origins = [
            f"{role.title()}s: {self.origins.get(role, 'none in the data')}."
            for role in _ROLES
            if role in self.origins or (self.origins and role in _ALWAYS_STATED)
        ]
        return [*origins, *self.notes, *(group.line(is_named) for group in self.left_out)]


@dataclass(frozen=True)
class Choices:
    """The keys of `data.*` that say how files are read.

    Attributes:
        model: The network's settings. Text needs its encoder, and normalised images its mean.
        is_lenient: Whether a column that `columns` names may be absent, as in the server's data.
    """

    columns: tuple[str, ...] = ()
    task: str = "auto"
    levels: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    encoding: str | None = None
    decimal: str = "auto"
    tokens: int = 128
    pixel_range: tuple[float, ...] = ()
    deep_range: tuple[float, ...] = ()
    resample: str = "bilinear"
    masks: str = "skip"
    ids: str = "find"
    alike: str = "ask"
    zeros: str = "keep"
    hidden: str = "skip"
    prefix: str = "auto"
    accept: tuple[str, ...] = ()
    class_order: tuple[str, ...] = ()
    model: ModelSettings = field(default_factory=ModelSettings)
    is_lenient: bool = False

    @classmethod
    def of(cls, settings: Settings) -> "Choices":
        """Return the choices in `settings`."""
        names = {key.name for key in fields(cls)} & DataSettings.model_fields.keys()
        return cls(**{name: getattr(settings.data, name) for name in names}, model=settings.model)

    @property
    def key(self) -> dict[str, Any]:
        """What keys a cache. A reader that depends on `model` puts that into its stamps."""
        return asdict(self) | {"model": None}

    def depth(self) -> Depth:
        """Return a new converter of images to 8 bits."""
        return Depth(self.pixel_range, self.deep_range)


@dataclass(frozen=True)
class Reading:
    """One reading of a source: its choices, and the account that the readers fill in."""

    choices: Choices = field(default_factory=Choices)
    account: Account = field(default_factory=Account)

    def anew(self) -> "Reading":
        """Return a reading with the same choices and an empty account."""
        return Reading(self.choices)


def list_some(names: Sequence[str], most: int, count: int | None = None) -> str:
    """Return the first `most` of `names`, and how many more of `count` there are."""
    more = (count or len(names)) - len(names[:most])
    return ", ".join(names[:most]) + f" and {more:,} more" * (more > 0)


def _as_text(name: object) -> str:
    return str(name).encode(errors="backslashreplace").decode()
