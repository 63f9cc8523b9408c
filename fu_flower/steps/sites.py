"""The steps that concern real sites: who is there, what they hold, and their part in a purge."""

from flwr.serverapp import Grid

from fu_flower.federation import ClientRouter, protocol
from fu_flower.federation.protocol import Erase, Instruction
from fu_flower.planning.references import retained_by
from fu_flower.settings import Settings
from fu_flower.steps.create_run import admit, ask_profiles
from fu_flower.store.receipts import read_receipt, write_receipt
from fu_flower.store.records import Request, now
from fu_flower.store.run import Run
from fu_flower.strategies import Method, Need
from fu_flower.utils.errors import BadInput
from fu_flower.utils.names import sort_names
from fu_flower.utils.progress import log


def refresh(run: Run, settings: Settings, grid: Grid, router: ClientRouter) -> None:
    """Admit the sites that are new, and note what the others hold now. Leavers are not asked."""
    withdrawn = {client.id for client in run.record.clients} - run.members.keys()
    hosts = router.directory.wait_for(grid, run.members, 0)
    asked = [client for client in hosts if client not in withdrawn]
    profiles, outcome = ask_profiles(settings, grid, router, asked)
    if outcome.failures:
        log.warning("No answer from %s.", outcome.explain())
    joining = sorted(profiles.keys() - run.members.keys())
    for client in joining:
        log.info("The site %s joins.", client)
    for request in run.record.requests:
        request.away += joining
    admit(run, profiles)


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


def check_leavers_online(
    method: type[Method], settings: Settings, grid: Grid, router: ClientRouter, leavers: list[str]
) -> None:
    """Refuse a method that needs a leaver who does not answer."""
    if Need.LEAVER_ONLINE not in method.uses(settings):
        return
    router.directory.wait_for(grid, leavers, 0)
    outcome = router.ask(
        grid, protocol.ROSTER, Instruction(settings=settings), dict.fromkeys(leavers, 1)
    )
    if outcome.failures:
        raise BadInput(
            f"{method.name} needs the leaver online ({outcome.explain()}). Start its site, or "
            "choose a method without that need; `fu methods` lists them."
        )


def erase_at_sites(run: Run, settings: Settings, grid: Grid, router: ClientRouter) -> None:
    """Ask each site that has not confirmed a purge to erase its copies, and note who confirms."""
    for request in (request for request in run.record.requests if request.state == "purged"):
        receipt = read_receipt(run, request)
        silent = [client for client, confirmed in receipt["sites"].items() if not confirmed]
        router.directory.wait_for(grid, [client for client in silent if client in run.members], 0)
        instruction = Erase(
            settings=settings, leavers=request.leavers, current_hash=run.model().hash
        )
        for clients, reply in router.ask(
            grid, protocol.ERASE, instruction, dict.fromkeys(silent, 1)
        ).replies:
            receipt["sites"] |= {
                c: {"confirmed": now(), "erased": reply.erased.get(c, 0)} for c in clients
            }
        write_receipt(run, request, receipt)
