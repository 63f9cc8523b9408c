"""The account of a source: what is used for what, and what is left out and why."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

Kind = Literal["file", "row", "column", "sample"]
_MOST_KEPT, _MOST_SHOWN, _MOST_COLUMNS = 1000, 3, 20
_ROLES = {"label": "Labels", "client": "Clients", "group": "Groups"}
_OTHER_ROLES = {"domain": "Domains", "split": "Splits", "id": "Ids"}


class LeftOut(BaseModel):
    """Things of one kind that are left out for one reason. `names` has the first thousand."""

    kind: Kind
    reason: str
    count: int
    names: list[str]

    def line(self, is_named: bool) -> str:
        """Return a sentence on them. Only columns are always named, as other names may be ids."""
        most = _MOST_COLUMNS if self.kind == "column" else _MOST_SHOWN * is_named
        names = f" ({some(self.names, most, self.count)})" if most and self.names else ""
        counted = f"{self.count:,} {self.kind}{'s' * (self.count != 1)}"
        return f"Left out, {self.reason}: {counted}{names}."


class Account(BaseModel):
    """What a reader did with a source.

    Attributes:
        origins: Where the values of each role come from, such as "the column `dx`".
        notes: Sentences on how the samples are read.
        warnings: Sentences on what may be misread, each with the setting that chooses.
        normalisation: The mean and std that a PyTorch data set had applied, which were undone.
    """

    origins: dict[str, str] = {}
    notes: list[str] = []
    left_out: list[LeftOut] = []
    warnings: list[str] = []
    normalisation: tuple[float, float] | None = None

    def leave_out(
        self, kind: Kind, reason: str, names: Sequence[object], warns: bool = False
    ) -> None:
        """Record what is left out, if anything is. `warns` marks what looks like data."""
        if names:
            kept = [_as_text(name) for name in names[:_MOST_KEPT]]
            self.left_out.append(
                own := LeftOut(kind=kind, reason=reason, count=len(names), names=kept)
            )
            self.warnings += [own.line(is_named=kind == "row")] * warns

    def note(self, text: str) -> None:
        """Record a sentence on how the samples are read."""
        self.notes = list(dict.fromkeys([*self.notes, _as_text(text)]))

    def warn(self, text: str) -> None:
        """Record a warning."""
        self.warnings = list(dict.fromkeys([*self.warnings, _as_text(text)]))

    def __add__(self, other: "Account") -> "Account":
        return Account(
            origins=self.origins | other.origins,
            notes=self.notes + other.notes,
            left_out=self.left_out + other.left_out,
            warnings=self.warnings + other.warnings,
            normalisation=self.normalisation or other.normalisation,
        )

    def lines(self, is_named: bool = True) -> list[str]:
        """Return the account in sentences, without its warnings."""
        roles = (_ROLES | _OTHER_ROLES).items() if self.origins else ()
        origins = [
            f"{title}: {self.origins.get(role, 'none in the data')}."
            for role, title in roles
            if role in self.origins or role in _ROLES
        ]
        return [*origins, *self.notes, *(own.line(is_named) for own in self.left_out)]


def some(names: Sequence[str], most: int, count: int | None = None) -> str:
    """Return the first `most` of `names`, and how many more of `count` there are."""
    more = (count or len(names)) - len(names[:most])
    return ", ".join(names[:most]) + f" and {more:,} more" * (more > 0)


def _as_text(name: object) -> str:
    return str(name).encode(errors="backslashreplace").decode()
