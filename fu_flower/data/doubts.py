"""The questions that a reader has about a source, and stopping until they are answered.

A reader that is in doubt goes on with a guess, so that all its questions are asked at once.
"""

import shlex
from collections.abc import Iterable

from fu_flower.data.reading import Choices, Question
from fu_flower.utils.errors import BadInput
from fu_flower.utils.progress import log

_ALL = "all"


def settle(questions: Iterable[Question], choices: Choices, source: object) -> None:
    """Raise BadInput with the questions that `data.accept` leaves open, and their answers."""
    asked = _open(questions, choices)
    if _ALL in choices.accept:
        return warn_of(asked, choices)
    lines = []
    for number, question in enumerate(asked, start=1):
        lines.append(f"{number}. {question.text}")
        settings = {_pasted(answer, choices): text for answer, text in question.answers.items()}
        width = max(map(len, settings), default=0)
        lines += [f"     {setting:<{width}}   {text}" for setting, text in settings.items()]
    if lines:
        remedy = "Add a setting for each question, or mend the data:"
        raise BadInput("\n".join([f"{source} can be read in several ways. {remedy}", *lines]))


def warn_of(questions: Iterable[Question], choices: Choices) -> None:
    """Warn of open questions. A run's reading is settled, and no doubt may hold up a request."""
    for question in _open(questions, choices):
        log.warning("%s It is read as it was when the run began.", question.text)


def _open(questions: Iterable[Question], choices: Choices) -> list[Question]:
    return list({q.text: q for q in questions if q.topic not in choices.accept}.values())


def _pasted(answer: str, choices: Choices) -> str:
    """Return an answer as a word of a command line. One that adds to a list repeats that list."""
    key, _, value = answer.partition("=")
    if key in ("columns", "accept", "missing"):
        usual = ("usual",) * (key == "missing")
        value = ",".join([*(getattr(choices, key) or usual), value])
    return shlex.quote(f"{'data.' * ('.' not in key)}{key}={value}")
