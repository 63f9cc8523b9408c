"""Reading a list of samples' ids from a text file."""

from pathlib import Path

from fu_flower.data.columns import roles
from fu_flower.data.reading import Choices
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import decode_text


def read_ids(path: Path) -> list[str]:
    """Return the id on each line. A spreadsheet's quotes, and a header such as `id`, are left out.

    Raises:
        BadInput: The file cannot be read, or lists nothing.
    """
    try:
        lines = [line.strip() for line in decode_text(path.expanduser().read_bytes()).split("\n")]
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    ids = [_unquoted(line) for line in lines if line]
    if ids and roles(ids[:1], Choices()).keys() & {"id", "image"}:
        del ids[0]
    if not ids:
        raise BadInput(f"{path} lists no sample. Put an id on each line.")
    return ids


def _unquoted(line: str) -> str:
    is_quoted = len(line) > 1 and line[0] == line[-1] == '"'
    return line[1:-1].replace('""', '"') if is_quoted else line
