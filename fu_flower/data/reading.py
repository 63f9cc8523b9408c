"""The settings that say how a source is read, and one reading under them."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

from fu_flower.data.account import Account
from fu_flower.settings import Settings
from fu_flower.settings.schema import DataSettings, ModelSettings
from fu_flower.tasks.depth import Depth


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
    masks: str = "skip"
    class_order: tuple[str, ...] = ()
    model: ModelSettings = field(default_factory=ModelSettings)
    is_lenient: bool = False

    @classmethod
    def of(cls, settings: Settings) -> "Choices":
        """Return the choices in `settings`."""
        own = {key.name for key in fields(cls)} & DataSettings.model_fields.keys()
        return cls(**{name: getattr(settings.data, name) for name in own}, model=settings.model)

    @property
    def key(self) -> dict[str, Any]:
        """What keys a cache. A reader that depends on `model` puts that into its stamps."""
        return asdict(self) | {"model": None}

    def depth(self) -> Depth:
        """Return a new converter of images to 8 bits."""
        return Depth(self.pixel_range)


@dataclass(frozen=True)
class Reading:
    """One reading of a source: its choices, and the account that the readers fill in."""

    choices: Choices = field(default_factory=Choices)
    account: Account = field(default_factory=Account)

    def anew(self) -> "Reading":
        """Return a reading with the same choices and an empty account."""
        return Reading(self.choices)
