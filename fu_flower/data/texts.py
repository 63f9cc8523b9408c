"""Decoding texts: to a frozen encoder's embeddings, or to tokens for one that is fine-tuned."""

from collections.abc import Sequence
from dataclasses import dataclass

from fu_flower.data.reading import Choices, Reading
from fu_flower.data.sheets import Sheet
from fu_flower.data.source import Decoded, Index, Samples
from fu_flower.tasks.text import DEFAULT_ENCODER, TextTask, TokenTask, tokenise
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import HUB
from fu_flower.utils.names import plain_name


def encoder_of(choices: Choices) -> tuple[str, bool]:
    """Return the encoder's name, and whether it is fine-tuned."""
    model = choices.model
    is_tuned = model.name.startswith(HUB)
    return (model.name if is_tuned else model.weights or DEFAULT_ENCODER), is_tuned


def column_like(sheet: Sheet, name: str) -> str:
    """Return the column of texts that has `name`, however it is spelt, or raise BadInput."""
    for own in sheet.header:
        if plain_name(own) == plain_name(name):
            return own
    raise BadInput(
        f"{sheet.file} has no column `{name}`. Name its texts with data.columns=text:NAME."
    )


@dataclass(frozen=True)
class Texts(Samples):
    """One text for each row."""

    texts: Sequence[str]
    reading: Reading

    def decode(self, rows: Index, size: int | None, frames: int) -> Decoded:
        (encoder, is_tuned), most = encoder_of(self.reading.choices), self.reading.choices.tokens
        tokens = tokenise([self.texts[row] for row in rows.tolist()], encoder, most)
        task = TokenTask(encoder, most) if is_tuned else TextTask.of(encoder, most)
        account = self.reading.account
        account.note(f"The encoder is {encoder}, and is {'fine-tuned' if is_tuned else 'frozen'}.")
        if cut := sum(len(own) >= most for own in tokens):
            account.note(f"{cut:,} texts reach data.tokens={most}, and are cut there.")
        return Decoded(task, task.store(tokens), rows, [])
