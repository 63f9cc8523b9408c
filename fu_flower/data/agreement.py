"""Whether sites, which each read their data alone, agree on their classes and their columns."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from fu_flower.data.doubts import settle
from fu_flower.data.readers.cells import ALIKE
from fu_flower.data.readers.columns import as_role
from fu_flower.data.reading import Account, Choices, Question, list_some
from fu_flower.settings import Settings
from fu_flower.tasks import Task
from fu_flower.tasks.table import TableTask
from fu_flower.utils.names import class_key, look_alike, plain_name, sharing, sort_names

_ROLES = {"numbers": "number", "categories": "categorical", "ids": "ignore"}


def agreed_classes(
    lists: Sequence[Sequence[str]], kinds: Mapping[str, Mapping[str, str]], settings: Settings
) -> list[str]:
    """Return the classes of all sites, given each one's list of them and its columns' `kinds`.

    Raises:
        BadInput: Two sites' classes look alike, or they find different things in a column.
    """
    choices = Choices.of(settings)
    account, distinct = Account(), sorted(set(map(tuple, lists)), reverse=True)
    _ask_about_kinds(kinds, account)
    classes = list(distinct[0])
    if len(distinct) > 1:
        key = look_alike if choices.alike == "merge" else class_key
        classes = sort_names({key(name): name for names in distinct for name in names}.values())
        for names in sharing(classes, look_alike).values() if choices.alike == "ask" else ():
            account.ask(
                "alike", f"The classes {list_some([*map(repr, names)], 4)} look alike.", ALIKE
            )
    settle(account.questions, choices, "The sites' data")
    return classes


def other_kinds(account: Account, task: Task) -> list[Question]:
    """Return a question for each column in which a newcomer finds other things than the model."""
    asked = Account()
    if isinstance(task, TableTask):
        model = {name: task.kind_of(name) for name in account.kinds}
        _ask_about_kinds({"this data": account.kinds, "the model": model}, asked)
    return asked.questions


def _ask_about_kinds(kinds: Mapping[str, Mapping[str, str]], account: Account) -> None:
    holders: dict[str, dict[str, str]] = defaultdict(dict)
    names = {plain_name(name): name for own in kinds.values() for name in own}
    for holder, own in kinds.items():
        for name, kind in own.items():
            holders[names[plain_name(name)]].setdefault(kind, holder)
    for name, by_kind in holders.items():
        if len(by_kind) > 1:
            found = " and ".join(f"{kind} for {holder}" for kind, holder in by_kind.items())
            answers = {as_role(role, name): f"it has {kind}" for kind, role in _ROLES.items()}
            account.ask("kinds", f"The column `{name}` has {found}.", answers)
