"""Sending one instruction to many clients, accounting for each, and adding up their replies."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self

from flwr.app import Message
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.engine.sums import Sum
from fu_flower.federation.cohorts import Cohorts, MaskedSum
from fu_flower.federation.directory import Directory
from fu_flower.federation.disclosures import Disclosure
from fu_flower.federation.dispatch import Dispatch, Outcome
from fu_flower.federation.masks import Layout, with_cohort
from fu_flower.federation.protocol import (
    KEYS,
    TRAIN,
    Instruction,
    InstructionT,
    MessageSpec,
    Reply,
    ReplyT,
    Train,
)
from fu_flower.federation.transport import (
    SharedBases,
    build_messages,
    copy_of,
    read_reply,
    stream_replies,
    supply_messages,
)
from fu_flower.requests.request import Exclusions
from fu_flower.requests.versions import DataVersion
from fu_flower.settings import Settings
from fu_flower.store.contacts import Contacts, update_contacts
from fu_flower.store.folder import RunFolder
from fu_flower.store.keys import KeyMissing, key_of, run_key
from fu_flower.store.lineage import Lineage
from fu_flower.store.records import now
from fu_flower.store.tickets import holds
from fu_flower.utils.errors import RunFailed

_BASE_ATTEMPTS = 16
"""How often a node is sent a base that it lacks. On Ray each may reach another machine."""
_MASK_ATTEMPTS = 4
"""How often a sum is asked for with new keys, as sites have restarted."""
_OFFLINE = "its node is not connected"
_GIVEN_UP = "its part is of no use without theirs, under masks"


class ClientRouter:
    """Sends instructions for clients to the nodes that host them.

    Every instruction says what the run's requests exclude, so no handler is given erased data.

    Args:
        settings: Those of the command.
        folder: The run's folder. Without one, the nodes keep no ledger.
        run: The run, if it exists yet.

    Attributes:
        traffic: The bytes of trained tensors, both ways, as if each client were a site of its own.
        withheld: The disclosures that each site last said it refuses.
    """

    def __init__(
        self, settings: Settings, folder: Path | None = None, run: RunFolder | None = None
    ) -> None:
        self.directory = Directory(settings, [c.id for c in run.record.clients] if run else [])
        self.traffic = 0
        self.withheld: dict[str, list[str]] = {}
        self._settings, self._folder, self._run = settings, folder, run
        needed = run.id_key_id if run else None
        self._key_id, self._key = run_key(folder, needed) if folder else ("", None)
        self._allowed: Collection[str] | None = None
        self._lineage, self._cohorts = Lineage(), Cohorts()

    @property
    def exclusions(self) -> Exclusions | None:
        """What the nodes must leave out, by the run's record and tickets as they are now."""
        if not self._key_id:
            return None
        secret, folder = self._key.secret if self._key else "", str(self._folder)
        if self._run:
            record, paused = self._run.record, holds(self._run.path, self._run.record)
            return record.exclusions(self._key_id, secret, folder, paused)
        return Exclusions(key_id=self._key_id, key=secret, folder=folder)

    @property
    def key_id(self) -> str | None:
        """The name of the run's key for ids, if it has one."""
        return self._key_id or None

    @property
    def masks(self) -> bool:
        """Whether sums are masked, wherever two sites or more of one would."""
        return self._settings.is_remote or self._settings.sites.simulate_masks

    def withholding(self, kind: Disclosure, sites: Iterable[str]) -> list[str]:
        """Return those of `sites` that have said that they withhold `kind`."""
        return [site for site in sites if kind in self.withheld.get(site, ())]

    def for_run(self, run: RunFolder) -> Self:
        """Return a router to the same nodes, for another state of the run."""
        router = copy.copy(self)
        router._run = run
        return router

    def restricted_to(self, clients: Collection[str], lineage: Lineage | None = None) -> Self:
        """Return a router to `clients` alone, which counts its traffic and notes whom it asks."""
        router = copy.copy(self)
        router._allowed, router._lineage, router.traffic = clients, lineage or self._lineage, 0
        return router

    def map(
        self,
        grid: Grid,
        spec: MessageSpec[InstructionT, ReplyT],
        instruction: InstructionT | Callable[[list[str]], InstructionT],
        work: Mapping[str, float],
    ) -> Outcome[ReplyT]:
        """Send `instruction` to the clients in `work`, and return their replies."""
        return self.sum(grid, spec, instruction, work, {})

    def sum(
        self,
        grid: Grid,
        spec: MessageSpec[InstructionT, ReplyT],
        instruction: InstructionT | Callable[[list[str]], InstructionT],
        work: Mapping[str, float],
        zeros: Mapping[str, Tensor],
        check: Callable[[list[str], ReplyT], bool] | None = None,
        at_most: int | None = None,
        names: Iterable[str] = (),
        needs_all: bool = False,
    ) -> Outcome[ReplyT]:
        """Do as `map`, and add the replies' `sums` to `zeros`. See `dispatch` and `collect`.

        Masks need the `names` of all terms that may come of each family in `zeros`. If the caller
        `needs_all` clients, no site is asked while one is missing, since it would then refuse the
        same sum with all.
        """
        named = [*(name for name in zeros if not name.endswith("/")), *names]
        layout = {name: tuple(Sum(zeros)[name].shape) for name in named} if zeros else None
        dispatch = self.dispatch(grid, spec, instruction, work, at_most, layout)
        if needs_all and dispatch.cohort and dispatch.left_out:
            return Outcome(failures=dispatch.left_out, total=Sum(zeros))
        dispatch = replace(dispatch, needs_all=needs_all)
        replies = self.send(grid, dispatch.messages, dispatch.settings)
        return self.collect(dispatch, replies, zeros, check)

    def dispatch(
        self,
        grid: Grid,
        spec: MessageSpec[InstructionT, ReplyT],
        instruction: InstructionT | Callable[[list[str]], InstructionT],
        work: Mapping[str, float],
        at_most: int | None = None,
        layout: Layout | None = None,
    ) -> Dispatch[InstructionT, ReplyT]:
        """Build one message for each node, or one for each `at_most` of its clients.

        `instruction` may be a function of a message's clients. `work` maps each client to its
        cost: the costliest goes first, to its least busy host. With a `layout`, be it empty, the
        replies' sums are masked, unless the instructions differ or are for leavers alone.
        """
        if self._allowed is not None and (others := [c for c in work if c not in self._allowed]):
            raise RunFailed(
                f"The method asks client {', '.join(others)}, which its `needs` do not declare."
            )
        versions = self._versions(work)
        self._lineage.sources.update(versions.values())
        members = self._run.members if self._run and self.masks and layout is not None else ()
        is_masked = any(client in members for client in work)
        at_most = 1 if is_masked and not self._settings.is_remote else at_most
        size, by_node = at_most or max(1, len(work)), self._balance(grid, work, versions)
        recipients = [
            (node, clients[first : first + size])
            for first in range(0, len(work), size)
            for node, clients in by_node.items()
            if first < len(clients)
        ]
        input_spec = self._run.record.input_spec if self._run else None
        known = self._run.record.clients if self._run else ()
        tracked = {c.id: c.digest for c in known if c.digest and c.samples is not None}
        exclusions, bases, addressed = self.exclusions, SharedBases(), []
        for node, clients in recipients:
            whole = instruction(clients) if callable(instruction) else instruction
            sent = bases.taken_from(whole)
            sent.clients, sent.input_spec, sent.exclusions = clients, input_spec, exclusions
            sent.tracked = {client: tracked[client] for client in clients if client in tracked}
            if exclusions and self._settings.is_remote:
                sent.exclusions = exclusions.for_site(versions[clients[0]].client)
            self.traffic += len(clients) * (_size(sent.tensors) + _size(sent.extras))
            addressed.append((sent, node))
        settings = addressed[0][0].settings if addressed else self._settings
        messages = build_messages(spec, addressed, settings.train.deadline)
        reached = {client for _, clients in recipients for client in clients}
        left_out = {client: _OFFLINE for client in work if client not in reached}
        plain = Dispatch(grid, spec, list(work), recipients, messages, bases, settings, left_out)
        if is_masked and _are_alike([sent for sent, _ in addressed]):
            return self._with_cohort(plain, layout or {})
        return plain

    def _with_cohort(
        self,
        dispatch: Dispatch[InstructionT, ReplyT],
        layout: Layout,
        causes: Mapping[str, str] | None = None,
    ) -> Dispatch[InstructionT, ReplyT]:
        """Return `dispatch` with a new cohort, less the sites that have or get `causes`."""
        sent = [(self._party(dispatch, message), message) for message in dispatch.messages]
        cohorts, causes = self._cohorts, dict(causes or {})
        sites = [site for site, _ in sent if site not in causes]
        if not self._settings.is_remote:
            cohorts.simulate(sites)
        elif keyless := {site: 1 for site in sites if site not in cohorts.keys}:
            answers = self.map(
                dispatch.grid, KEYS, Instruction(settings=dispatch.settings), keyless
            )
            cohorts.keys |= answers.by_client
            causes |= answers.failures
        causes |= cohorts.left_out([site for site in sites if site not in causes])
        cohort = cohorts.form([site for site in sites if site not in causes], layout)
        messages, left_out = [], dict(dispatch.left_out)
        for site, message in sent:
            if site in causes:
                left_out |= dict.fromkeys(dispatch.clients_of(message), causes[site])
            else:
                own = cohort if cohort and site in cohort.keys else None
                messages.append(copy_of(message, with_cohort(message.content, own)))
        return replace(dispatch, messages=messages, left_out=left_out, cohort=cohort)

    def _party(self, dispatch: Dispatch[InstructionT, ReplyT], message: Message) -> str:
        """Return who masks the reply to a message: a real site, or a simulated client."""
        client = dispatch.clients_of(message)[0]
        return self._versions([client])[client].client if self._settings.is_remote else client

    def send(
        self,
        grid: Grid,
        messages: Iterable[Message],
        settings: Settings,
        while_waiting: Callable[[], None] | None = None,
    ) -> Iterator[Message]:
        """Send messages, call `while_waiting`, and yield the replies that come by the deadline.

        A message of ordinary training gets its canaries' subkeys only now, in a copy, since a
        method's trainer keeps the message.
        """
        if self._run and settings.audit.canaries:
            messages = [self._with_subkeys(message, self._run) for message in messages]
        deadline, patience = settings.train.deadline, self.directory.patience
        return stream_replies(grid, messages, deadline, while_waiting, patience)

    def collect(
        self,
        dispatch: Dispatch[InstructionT, ReplyT],
        messages: Iterable[Message],
        zeros: Mapping[str, Tensor],
        check: Callable[[list[str], ReplyT], bool] | None = None,
        on_reply: Callable[[list[str], ReplyT], None] | None = None,
    ) -> Outcome[ReplyT]:
        """Read the replies to `dispatch`, and return a reply or a failure for each of its clients.

        Args:
            dispatch: What was sent.
            messages: The replies.
            zeros: The sums over no client, to which each reply's are added as it comes.
            check: Returns whether a reply fits. One that does not is a failure, and is not added.
            on_reply: Gets each reply that was added. Its tensors are then dropped, to save memory.
        """
        for _ in range(_MASK_ATTEMPTS):
            masked, refusals = MaskedSum(zeros), dict[str, ReplyT]()
            outcome = self._gather(dispatch, messages, zeros, check, on_reply, masked, refusals)
            if (cohort := dispatch.cohort) is None:
                return outcome
            parties = {self._party(dispatch, m): dispatch.clients_of(m) for m in dispatch.messages}
            missing = {
                site: outcome.failures[client]
                for site in cohort.keys
                for client in parties[site]
                if client in outcome.failures
            }
            faults = {site: cause for site, cause in missing.items() if site not in refusals}
            if faults or not missing:
                self._cohorts.note(cohort, faults)
            if not missing:
                outcome.total.add(masked.unmasked())
                return outcome
            for site in (site for site, reply in refusals.items() if reply.is_stale):
                del self._cohorts.keys[site]
            if faults or (causes := _left_out_to_repeat(dispatch, refusals.values())) is None:
                break
            dispatch = self._with_cohort(dispatch, cohort.layout, causes)
            if (
                dispatch.cohort is None
                or dispatch.cohort.keys.keys() != cohort.keys.keys() - causes
            ):
                break
            messages = self.send(dispatch.grid, dispatch.messages, dispatch.settings)
        refused = {client for site in refusals for client in parties[site]}
        blamed = {c: cause for c, cause in outcome.failures.items() if c not in refused}
        return Outcome(
            failures=dict.fromkeys(dispatch.clients, _GIVEN_UP) | outcome.failures,
            bad_input=outcome.bad_input,
            has_crashed=outcome.has_crashed,
            total=Sum(zeros),
            faults=Outcome(failures=blamed | dispatch.left_out),
        )

    def _gather(
        self,
        dispatch: Dispatch[InstructionT, ReplyT],
        messages: Iterable[Message],
        zeros: Mapping[str, Tensor],
        check: Callable[[list[str], ReplyT], bool] | None,
        on_reply: Callable[[list[str], ReplyT], None] | None,
        masked: MaskedSum,
        refusals: dict[str, ReplyT],
    ) -> Outcome[ReplyT]:
        """Do as `collect`, once. A cohort's sums go to `masked`, and its `refusals` by site."""
        outcome: Outcome[ReplyT] = Outcome(total=Sum(zeros))
        causes = dict.fromkeys(dispatch.clients, _OFFLINE) | dispatch.left_out
        sites = {name: version.client for name, version in self._versions(causes).items()}
        replies: dict[int, tuple[list[str], ReplyT]] = {}
        heard: Contacts = {site: {} for site in sites.values()}
        for number, reply in self._read(dispatch, messages):
            node, clients = dispatch.recipients[number]
            contact = heard[site := sites[clients[0]]]
            contact["node"] = str(node)
            if isinstance(reply, str):
                causes |= dict.fromkeys(clients, reply)
                continue
            self.withheld[site] = reply.withholds
            contact |= {"last_seen": now(), "version": reply.version, "withholds": reply.withholds}
            causes |= {c: reply.failures[c] for c in clients if c in reply.failures}
            self.traffic += (
                len(clients) * _size(reply.sums) + _size(reply.tensors) + _size(reply.extras)
            )
            outcome.bad_input |= reply.bad_input
            outcome.has_crashed |= reply.has_crashed
            party = site if self._settings.is_remote else clients[0]
            is_masked = dispatch.cohort is not None and party in dispatch.cohort.keys
            if is_masked and (reply.is_stale or reply.answered_for):
                refusals[party] = reply
                causes |= dict.fromkeys(clients, _refusal(reply))
                continue
            if not (succeeded := [client for client in clients if client not in reply.failures]):
                continue
            total = masked if is_masked else outcome.total
            if (check and not check(succeeded, reply)) or not total.add(reply.sums):
                causes |= dict.fromkeys(succeeded, "its reply does not fit this model")
                continue
            replies[number], reply.sums = (succeeded, reply), {}
            if on_reply:
                on_reply(succeeded, reply)
                reply.tensors, reply.extras = {}, {}
        outcome.replies = [replies[number] for number in sorted(replies)]
        served = outcome.by_client
        outcome.failures = {client: causes[client] for client in causes if client not in served}
        if self._folder and self._settings.is_remote and heard:
            for client, cause in outcome.failures.items():
                heard[sites[client]] |= {"error": cause, "error_time": now()}
            update_contacts(self._folder, heard)
        return outcome

    def _read(
        self, dispatch: Dispatch[InstructionT, ReplyT], messages: Iterable[Message]
    ) -> Iterator[tuple[int, ReplyT | str]]:
        """Yield each message's position with its reply, or why it has none.

        A node that lacks a base or the key for ids is sent that, and then its message again.
        """
        by_number = {int(message.metadata.group_id): message for message in dispatch.messages}
        awaited: Collection[int] = by_number
        for _ in range(_BASE_ATTEMPTS):
            lacking, again = dict[tuple[str, int], Message](), {}
            for number, message in dispatch.match(messages, awaited):
                reply = self._reply_in(dispatch, number, message)
                if isinstance(reply, str) or not reply.lacks:
                    yield number, reply
                    continue
                if self._key_id in reply.lacks and not self._key:
                    raise KeyMissing
                again[number] = sent = copy_of(by_number[number])
                lacking |= {(base, sent.metadata.dst_node_id): sent for base in reply.lacks}
            if not (awaited := again):
                return
            supplies = supply_messages(lacking, dispatch.bases, self._key)
            list(self.send(dispatch.grid, supplies, dispatch.settings))
            messages = self.send(dispatch.grid, again.values(), dispatch.settings)
        yield from ((number, "it cannot write to its state folder") for number in awaited)

    def _reply_in(
        self, dispatch: Dispatch[InstructionT, ReplyT], number: int, message: Message | None
    ) -> ReplyT | str:
        node, clients = dispatch.recipients[number]
        try:
            return read_reply(dispatch.spec, message)
        except RunFailed as error:
            if not self.directory.is_simulated(node):
                return str(error)
            # Flower does not replace a dead actor, so every later round would fail too.
            raise RunFailed(
                f"The simulated node of client {', '.join(clients)} failed: {error}. "
                "Repeat the command to resume."
            ) from error

    def _with_subkeys(self, message: Message, run: RunFolder) -> Message:
        if message.metadata.message_type != TRAIN.name:
            return message
        content = Train.with_subkeys(message.content, key_of(run, self._settings).subkey)
        return copy_of(message, content)

    def _versions(self, ids: Collection[str]) -> dict[str, DataVersion]:
        versions = self._run.record.sources(ids) if self._run else map(DataVersion, ids)
        return dict(zip(ids, versions, strict=True))

    def _balance(
        self, grid: Grid, work: Mapping[str, float], versions: Mapping[str, DataVersion]
    ) -> dict[int, list[str]]:
        hosts = self.directory.hosts(grid)
        by_node: dict[int, list[str]] = {}
        load: dict[int, float] = {}
        for client in sorted(work, key=lambda client: -work[client]):
            if nodes := hosts.get(versions[client].client):
                node = min(nodes, key=lambda node: load.get(node, 0.0))
                load[node] = load.get(node, 0.0) + work[client]
                by_node.setdefault(node, []).append(client)
        return by_node


def _are_alike(instructions: list[InstructionT]) -> bool:
    """Return whether instructions differ only in their clients, so that masks can cancel."""
    is_shared = all(other.has_tensors_of(instructions[0]) for other in instructions)
    return is_shared and len({other.in_common() for other in instructions}) == 1


def _left_out_to_repeat(
    dispatch: Dispatch[InstructionT, ReplyT], refusals: Iterable[Reply]
) -> dict[str, str] | None:
    """Return the sites without which the others would answer a sum, or None if there is no way."""
    assert dispatch.cohort
    sites, earlier = dispatch.cohort.keys.keys(), {tuple(r.answered_for) for r in refusals} - {()}
    if not earlier:
        return {}
    if len(earlier) > 1 or dispatch.needs_all or dispatch.spec is TRAIN:
        return None
    cause = "the other sites have answered this for the same model without it"
    before = set(earlier.pop())
    return dict.fromkeys(sites - before, cause) if before < sites else None


def _refusal(reply: Reply) -> str:
    if reply.is_stale:
        return "it had lost its key for masks, as after a restart"
    return (
        f"it has answered this among {', '.join(reply.answered_for)}, and a total of other sites "
        "would show the difference. Connect those, or ask again once the model has changed"
    )


def _size(tensors: Mapping[str, Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())
