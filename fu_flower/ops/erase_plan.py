"""What `fu erase --dry-run` says: what would become of each ticket, and what that would cost."""

from statistics import median

from pydantic import BaseModel

from fu_flower.federation import Federation
from fu_flower.ops.repeats import RETRAINING
from fu_flower.ops.retraining import cheapest_retraining, fresh_retraining
from fu_flower.ops.triage import Triage
from fu_flower.requests.request import NO_METHOD, Request
from fu_flower.requests.ticket import Ticket
from fu_flower.settings import AUTO
from fu_flower.store.layout import METRICS_FILE
from fu_flower.store.metrics import read_all
from fu_flower.store.records import JsonFile
from fu_flower.store.ticket_states import TicketStates
from fu_flower.strategies import registry


class PlannedTicket(BaseModel):
    """A ticket, the `state` in which it would end, and why it `waits` if that is `open`."""

    ticket: str
    state: str
    waits: str | None = None


class Plan(JsonFile):
    """The plan.

    Attributes:
        method: The method, or None if no request is to be applied.
        reason: Why `auto` would choose it.
        rounds: The rounds of retraining, with those of an audit's first references.
        is_audited: Whether the method is not exact, and so needs an audit.
        estimated_seconds: The time of those rounds, going by the run's own.
    """

    tickets: list[PlannedTicket]
    method: str | None = None
    reason: str = ""
    rounds: int = 0
    is_audited: bool = False
    estimated_seconds: float = 0.0


def plan_of(
    federation: Federation, states: TicketStates, triage: Triage, request: Request | None
) -> Plan:
    """Return the plan, given the federation with `request` in its run and the method's settings."""

    def planned(ticket: Ticket) -> PlannedTicket:
        if reason := triage.waits.get(ticket.ticket):
            return PlannedTicket(ticket=ticket.ticket, state="open", waits=reason)
        finding = triage.findings.get(ticket.ticket, ticket.finding)
        is_held = finding is None or finding.holders
        return PlannedTicket(ticket=ticket.ticket, state="closed" if is_held else "not-held")

    plan = Plan(tickets=list(map(planned, states.unfinished)))
    if request is None:
        return plan
    run, settings = federation.run, federation.settings
    method = registry.find_for(settings)
    plan.method, plan.rounds = method.name, fresh_retraining(run).rounds
    if settings.forget.method == AUTO and not request.folder:
        way = cheapest_retraining(run, settings, request)
        plan.method, plan.reason = method.name if way.trains else NO_METHOD, way.reason
        plan.rounds = (
            1 if settings.is_closed_form else way.rounds - (way.start.rounds if way.start else 0)
        )
    elif settings.forget.method not in RETRAINING:
        plan.is_audited = not method.is_fresh_start(settings) or bool(method.stores())
        plan.rounds *= (settings.retrainings or 2) * plan.is_audited
    times = [line["seconds"] for line in read_all(run.path / METRICS_FILE) if "seconds" in line]
    plan.estimated_seconds = plan.rounds * median(times or [0.0])
    return plan
