"""Asking the clients what they hold, and keeping the run's record of that up to date."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from flwr.serverapp import Grid

from fu_flower.federation import ClientRouter, Federation, Outcome, protocol
from fu_flower.federation.protocol import Describe, Profile, Profiles
from fu_flower.models.extension import is_personalised
from fu_flower.ops.vacant_classes import note_vacant_classes
from fu_flower.settings import Settings
from fu_flower.store.records import Client
from fu_flower.store.run import Run
from fu_flower.utils.errors import BadInput
from fu_flower.utils.names import sort_names
from fu_flower.utils.progress import log


@dataclass(frozen=True)
class Answers:
    """The `profiles` of the clients that answered, and the `outcome` that names the others."""

    profiles: dict[str, Profile]
    outcome: Outcome[Profiles]

    def require_all(self) -> dict[str, Profile]:
        """Return the profiles, or raise if any client gave none."""
        self.outcome.require_all()
        return self.profiles


def ask_profiles(
    router: ClientRouter,
    grid: Grid,
    settings: Settings,
    clients: Iterable[str],
    with_labels: bool,
    digests: dict[str, str] | None = None,
) -> Answers:
    """Ask `clients` what they hold. The last two arguments are fields of `Describe`.

    A closed-form model adapts at each site, so the server can do without its label counts.
    """
    instruction = Describe(settings=settings, with_labels=with_labels, digests=digests or {})
    instruction.wished_for = settings.is_closed_form
    outcome = router.map(grid, protocol.DESCRIBE, instruction, dict.fromkeys(clients, 1))
    answers = ((c, reply.profiles.get(c)) for c, reply in outcome.by_client.items())
    return Answers({client: profile for client, profile in answers if profile}, outcome)


def describe(
    federation: Federation, clients: Iterable[str], with_labels: bool = False, redraws: bool = False
) -> Answers:
    """Ask clients of a run what they hold, and for a personalised model their label counts.

    If it `redraws`, data that has changed before the run ever had a ledger gets new splits.
    """
    run, settings = federation.run, federation.settings
    with_labels |= is_personalised(run.record.architecture)
    digests = recorded_digests(run, redraws and not settings.is_remote)
    return ask_profiles(federation.router, federation.grid, settings, clients, with_labels, digests)


def recorded_digests(run: Run, with_ledger_only: bool = False) -> dict[str, str]:
    """Return the hash of each member's training split."""
    members = (client for client in run.members.values() if client.digest)
    return {c.id: c.digest for c in members if c.samples is not None or not with_ledger_only}


def refresh(
    federation: Federation, admits: bool = False, redraws: bool = False, reports: bool = True
) -> None:
    """Note what the members hold now. If it `reports`, it warns of changes. No leaver is asked.

    If it `admits` new sites, it also waits for the members to connect. `redraws` is `describe`'s.
    """
    run, settings = federation.run, federation.settings
    known = {client.id: client for client in run.record.clients}
    hosts = federation.wait_for(run.members if admits else ())
    staying = set(run.staying) - run.leaving
    asked = [c for c in hosts if c in staying or (admits and c not in known)]
    if not settings.is_remote:  # An imported model may have clients that were never there.
        asked = [client for client in asked if known[client].digest]
    answers = describe(federation, asked, redraws=redraws)
    profiles = answers.profiles if settings.is_remote else answers.require_all()
    hosted = {client for _, reply in answers.outcome.replies for client in reply.hosted}
    if admits and not run.record.imported and (new := sorted(hosted - known.keys())):
        federation.router.directory.add_simulated(new)
        profiles |= describe(federation, new).require_all()
    if answers.outcome.failures and admits:
        log.warning("No answer from %s.", answers.outcome.explain())
    joining = sorted(profiles.keys() - known.keys())
    for client in joining:
        log.info("The site %s joins.", client)
    for request in run.record.requests:
        request.away += joining
        request.joined += joining
    for client in (client for client in profiles if client in known):
        if reports or not profiles[client].ledger:
            report_change(known[client], profiles[client], settings)
        is_redrawn = (
            known[client].samples is None and known[client].digest != profiles[client].digest
        )
        is_dealt = not settings.is_remote and settings.data.partition not in ("natural", "domain")
        run.record.redealt |= is_redrawn and is_dealt
    admit(run, profiles)
    if run.record.vacant_classes:  # New data may have one of them.
        note_vacant_classes(federation)


def admit(run: Run, profiles: Mapping[str, Profile]) -> None:
    """Record clients as members, and save the run unless that changes nothing."""
    before = run.record.model_dump()
    take_profiles(run, profiles)
    if run.record.model_dump() != before:
        run.save()


def take_profiles(run: Run, profiles: Mapping[str, Profile]) -> None:
    """Put what clients hold into the run's record, and store their label counts.

    Those are kept now, as a leaver cannot be asked later. So a client whose data has vanished
    keeps the figures that it had.
    """
    clients, current = {client.id: client for client in run.record.clients}, {}
    for name, profile in profiles.items():
        if take_profile(clients.setdefault(name, Client(id=name)), profile):
            current[name] = profile
    run.record.clients = [clients[client] for client in sort_names(clients)]
    store_label_counts(run, current)


def take_profile(client: Client, profile: Profile) -> bool:
    """Put what a client holds into its record, and return whether its data has not vanished."""
    client.is_empty = not profile.examples
    if profile.ledger:
        client.samples, client.missing = profile.ledger.samples, profile.ledger.missing
        client.held_out, client.paused = profile.ledger.held_out, profile.ledger.paused
    if is_there := bool(profile.examples or not client.missing):
        client.examples, client.digest = profile.examples, profile.digest
        client.domains = profile.domains
    return is_there


def store_label_counts(run: Run, profiles: Mapping[str, Profile]) -> None:
    """Keep the label counts of those clients or parts whose profiles have them."""
    stored = run.stored_label_counts()
    counts = stored | {
        version: [profile.labels.get(name, 0) for name in run.record.classes]
        for version, profile in zip(run.record.sources(profiles), profiles.values(), strict=True)
        if profile.labels is not None
    }
    if counts != stored:
        order = {name: place for place, name in enumerate(sort_names(counts))}
        run.save_label_counts(dict(sorted(counts.items(), key=lambda item: order[item[0]])))


def report_change(client: Client, profile: Profile, settings: Settings, taken: int = 0) -> None:
    """Warn if a client's data is not as recorded, apart from what a request has `taken`.

    Raises:
        BadInput: It has changed in a simulation without a ledger, so all splits would be redrawn.
    """
    is_other = bool(client.digest) and profile.digest != client.digest and not taken
    if (ledger := profile.ledger) is None:
        if is_other and not settings.is_remote:
            raise changed_without_ledger(client.id, settings)
        return
    added = 0 if client.samples is None else ledger.samples + taken - client.samples
    counts = {"new": added, "missing": ledger.missing}
    changes = [f"{count:,} {word}" for word, count in counts.items() if count > 0]
    if is_other and not changes and ledger.paused == client.paused:
        changes = ["some are restored" if client.missing else "some are edited"]
    remedy = " The model may still hold the missing ones; `fu forget RUN --missing` erases them."
    if is_other and client.samples is None and not settings.is_remote:
        log.warning(
            "The samples of client %s have changed, and the run had no ledger of them. So their "
            "splits are drawn anew, and test data may include samples that were trained on.",
            client.id,
        )
    elif changes:
        log.warning(
            "The samples of client %s have changed: %s. The others keep their splits.%s",
            *(client.id, " and ".join(changes), remedy * bool(ledger.missing)),
        )
    if not profile.examples and not client.is_empty:
        log.warning("Client %s has nothing left to train on, and rests until it has.", client.id)


def changed_without_ledger(client: str, settings: Settings) -> BadInput:
    """Return the error for simulated data that has changed before the run had a ledger."""
    return BadInput(
        f"Client {client}'s data in {settings.data.source} is not what this run was trained on, "
        "and the run has no ledger of its samples, so their splits are lost. Point data.source at "
        "that data, or forget the client, or start a new run with --out."
    )
