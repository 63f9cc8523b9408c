"""The steps that concern the sites: who is there, what they hold, and their part in a purge."""

from flwr.serverapp import Grid

from fu_flower.federation import ClientRouter, protocol
from fu_flower.federation.protocol import Erase, Instruction, Profile
from fu_flower.planning.references import retained_by
from fu_flower.settings import Settings
from fu_flower.steps.create_run import admit, ask_profiles
from fu_flower.store.receipts import read_receipt, write_receipt
from fu_flower.store.records import Client, Request, now
from fu_flower.store.run import Run
from fu_flower.strategies import Method, Need
from fu_flower.utils.errors import BadInput
from fu_flower.utils.names import sort_names
from fu_flower.utils.progress import log


def refresh(
    run: Run, settings: Settings, grid: Grid, router: ClientRouter, admits: bool = False
) -> None:
    """Note what the members hold now, and report any change. Leavers are not asked.

    If it `admits` new sites, it also waits for the members to connect.
    """
    known = {client.id: client for client in run.record.clients}
    hosts = router.directory.wait_for(grid, run.members if admits else (), 0)
    asked = [c for c in hosts if c in run.staying or (admits and c not in known)]
    if not settings.is_remote:  # An imported model may have clients that were never there.
        asked = [client for client in asked if known[client].digest]
    profiles, outcome = ask_profiles(settings, grid, router, asked)
    if not settings.is_remote:
        outcome.require_all()
    elif outcome.failures and admits:
        log.warning("No answer from %s.", outcome.explain())
    joining = sorted(profiles.keys() - known.keys())
    for client in joining:
        log.info("The site %s joins.", client)
    for request in run.record.requests:
        request.away += joining
    for client in (client for client in profiles if client in known):
        report_change(known[client], profiles[client], settings)
    admit(run, profiles)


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
    changes = [f"{added:,} new"] * (added > 0) + [f"{ledger.missing:,} missing"] * bool(
        ledger.missing
    )
    if is_other and not changes:
        changes = ["some are restored" if client.missing else "some are edited"]
    if changes and not settings.forget.missing:
        remedy = (
            " The model may still hold the missing ones; `fu forget RUN --missing` erases them."
        )
        log.warning(
            "The samples of client %s have changed: %s. The others keep their splits.%s",
            client.id,
            " and ".join(changes),
            remedy * bool(ledger.missing),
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


def record_away(
    run: Run, request: Request, settings: Settings, grid: Grid, router: ClientRouter, wait: bool
) -> None:
    """Record the members that do not reply as away for `request`.

    Once the request is applied, a site stays away when it is redone. Before that, a site that
    returns takes part, unless the original never was its model.
    """
    router.directory.wait_for(grid, run.members if wait else (), 0)
    # Each site is asked, since Flower lists a dead node as online for a minute.
    instruction, work = Instruction(settings=settings), dict.fromkeys(run.members, 1)
    silent = router.ask(grid, protocol.ROSTER, instruction, work).failures
    may_return = () if request.folder else retained_by(run, request)
    request.away = sort_names({*silent, *(c for c in request.away if c not in may_return)})
    run.save()


def check_data_to_forget(
    method: type[Method], settings: Settings, grid: Grid, router: ClientRouter, request: Request
) -> None:
    """Refuse a method that needs the data to forget, if that is deleted or its site is silent."""
    needs, trained = method.uses(settings), [part.id for part in request.parts if part.examples]
    other = "choose a method without that need, such as retrain; `fu methods` lists them."
    if not (request.leavers or trained) and needs & {Need.LEAVER_ONLINE, Need.CONDITIONED_MODEL}:
        raise BadInput(
            f"{method.name} needs erased samples that were trained on, and all of these were held "
            f"out. Repeat the request, and {other}"
        )
    if Need.LEAVER_ONLINE not in needs:
        return
    router.directory.wait_for(grid, request.holders if settings.is_remote else (), 0)
    profiles, outcome = ask_profiles(settings, grid, router, request.leavers or trained)
    if outcome.failures:
        raise BadInput(
            f"{method.name} needs the leaver online ({outcome.explain()}). Start its site, or "
            f"{other}"
        )
    gone = sum(own.ledger.trained - own.examples for own in profiles.values() if own.ledger)
    if (gone and trained) or not all(own.examples for own in profiles.values()):
        raise BadInput(
            f"{method.name} needs the samples that it is to forget, and {gone:,} of them are "
            f"deleted. Repeat the request, and {other}"
        )


def erase_at_sites(run: Run, settings: Settings, grid: Grid, router: ClientRouter) -> None:
    """Ask each site that has not confirmed a purge to erase its copies, and note who confirms."""
    for request in (request for request in run.record.requests if request.state == "purged"):
        receipt = read_receipt(run, request)
        silent = [client for client, confirmed in receipt["sites"].items() if not confirmed]
        if not settings.is_remote:  # An imported model may have clients that were never there.
            absent = {c.id for c in run.record.clients if not c.examples and c.samples is None}
            silent = [client for client in silent if client not in absent]
        router.directory.wait_for(grid, [client for client in silent if client in run.members], 0)
        instruction = Erase(
            settings=settings,
            erased=run.record.erased_by(request),
            leavers=request.leavers,
            current_hash=run.model().hash,
            other_sources=run.record.other_sources,
        )
        for clients, reply in router.ask(
            grid, protocol.ERASE, instruction, dict.fromkeys(silent, 1)
        ).replies:
            receipt["sites"] |= {
                c: {"confirmed": now(), "erased": reply.erased.get(c, 0)} for c in clients
            }
        write_receipt(run, request, receipt)
