"""The versions of a client's data, and which of them a request erases.

A request for some of a client's data divides it in two: the part to forget, and the rest. Each is a
version of its own, so a model that is trained on the rest does not derive from the part.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NoReturn, Self

from pydantic import BaseModel, model_serializer, model_validator
from pydantic_core import CoreSchema, core_schema


class DataVersion(str):
    """One version of a client's data. As a string it is the version's name, for people and seeds.

    Attributes:
        client: The id of the client that holds the data.
        tag: That of the request which divided the data. It is empty for the data as a whole.
        is_part: Whether this is what the request takes, and not what it leaves.
    """

    client: str
    tag: str
    is_part: bool

    def __new__(cls, client: str, tag: str = "", is_part: bool = False) -> Self:
        """Return the version with these attributes."""
        name = f"{client} {'part' if is_part else 'without'} {tag}" if tag else client
        version = super().__new__(cls, name)
        vars(version).update(client=str(client), tag=tag, is_part=is_part)
        return version

    def __getnewargs__(self) -> tuple[str, str, bool]:  # type: ignore[override]
        return self.client, self.tag, self.is_part

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a DataVersion is immutable")

    @classmethod
    def of(cls, value: object) -> "DataVersion":
        """Return a version as it is, from its attributes, or for a client's id its whole data."""
        match value:
            case DataVersion():
                return value
            case str():
                return cls(value)
            case {"client": str(client), "tag": str(tag), "is_part": bool(is_part)}:
                return cls(client, tag, is_part)
        raise ValueError(f"{value!r} is no version of a client's data")

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> CoreSchema:
        to_json = core_schema.plain_serializer_function_ser_schema(lambda value: dict(vars(value)))
        return core_schema.no_info_plain_validator_function(cls.of, serialization=to_json)


def dump_versions(field: str, versions: Iterable[str]) -> dict[str, Any]:
    """Return the JSON of some versions: names in `field`, and the divided ones in `divided`."""
    typed = list(map(DataVersion.of, versions))
    return {field: list(map(str, typed)), "divided": [dict(vars(v)) for v in typed if v.tag]}


def load_versions(field: str, content: Mapping[str, Any]) -> list[DataVersion]:
    """Undo `dump_versions`.

    Raises:
        ValueError: `content` does not hold versions.
    """
    names, divided = content.get(field), content.get("divided", [])
    if not (isinstance(names, list) and isinstance(divided, list)):
        raise ValueError(f"{field} is no list of versions")
    by_name: dict[object, DataVersion] = {v: v for v in map(DataVersion.of, divided)}
    return [by_name.get(version, version) for version in map(DataVersion.of, names)]


class HasSources(BaseModel):
    """A record whose field `SOURCES` lists versions, which are stored as `dump_versions` says."""

    SOURCES: ClassVar[str] = "derives_from"

    @model_validator(mode="before")
    @classmethod
    def _load_sources(cls, content: Any) -> Any:
        if isinstance(content, dict) and isinstance(content.get("divided"), list):
            return content | {cls.SOURCES: load_versions(cls.SOURCES, content)}
        return content

    @model_serializer(mode="wrap")
    def _dump_sources(self, dump: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        return dump(self) | dump_versions(self.SOURCES, getattr(self, self.SOURCES))


class ErasedData(BaseModel, frozen=True):
    """Contains every version that includes something which a request erases.

    Attributes:
        clients: The clients that hold what is erased.
        clean: The versions of their data that are without it.
    """

    clients: frozenset[str] = frozenset()
    clean: frozenset[DataVersion] = frozenset()

    def __contains__(self, version: DataVersion) -> bool:
        return version.client in self.clients and version not in self.clean

    def among(self, versions: Iterable[DataVersion]) -> list[DataVersion]:
        """Return those of `versions` that it contains, in order."""
        return sorted(version for version in versions if version in self)
