"""`fu readmit`: saying that data which is held out for its likeness is someone else's."""

from collections.abc import Collection

from fu_flower.federation import Federation
from fu_flower.ops.job import Job, Step
from fu_flower.ops.resolve import search
from fu_flower.ops.sites import refresh
from fu_flower.requests.request import Readmission, exact
from fu_flower.store.records import now
from fu_flower.store.run import Run
from fu_flower.utils.errors import BadInput, unknown
from fu_flower.utils.progress import log


class Readmit(Step):
    """Lets the job's groups and samples train at its one client. What is erased stays erased."""

    def check(self, job: Job, run: Run | None) -> None:
        if not (job.targets.groups or job.targets.samples):
            raise BadInput("Name what is someone else's, with --group or --sample.")
        if run and (client := job.targets.clients[0]) not in run.staying:
            raise unknown("member", client, run.staying)

    def reads(self, job: Job, run: Run) -> Collection[str]:
        return job.targets.clients

    def run(self, federation: Federation, job: Job) -> None:
        run, targets, (client,) = federation.run, job.targets, job.targets.clients
        held = search(federation, targets, [client], held_out_only=True)[client]
        for name in (*targets.groups, *targets.samples):
            if exact(name) not in (*held.groups, *held.samples):
                raise BadInput(
                    f"Client {client} holds out nothing called {name}, so nothing was changed. "
                    "Spell the id as its list of held-out samples does. Erased data stays erased."
                )
        names = [*held.groups, *(name for named in held.samples.values() for name in named)]
        after = len(run.record.requests)
        run.record.readmitted += [
            Readmission(client=client, id=name, after=after, time=now()) for name in names
        ]
        record = next(known for known in run.record.clients if known.id == client)
        before = record.held_out
        run.save()
        refresh(federation, reports=False)
        log.info("Client %s takes back %d held-out samples.", client, before - record.held_out)
