"""Starting a run: asking the clients who they are, and writing the first record."""

from collections.abc import Iterable, Mapping

from flwr.serverapp import Grid

from fu_flower import __version__
from fu_flower.federation import ClientRouter, Outcome, protocol
from fu_flower.federation.protocol import Describe, Profile, Profiles
from fu_flower.models import build, initial_weights
from fu_flower.models.architecture import Architecture, InputSpec
from fu_flower.models.losses import named_class_weights
from fu_flower.planning.job import Job
from fu_flower.planning.requests import choose_leavers
from fu_flower.planning.targets import check_names
from fu_flower.settings import Settings, as_flat
from fu_flower.store.canary_key import create_key, named_key
from fu_flower.store.records import Client, RunRecord
from fu_flower.store.run import Run
from fu_flower.tasks import merged_task, task_of
from fu_flower.tasks.shape import shape_fields
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.names import in_class_order, sort_names, standard_spelling
from fu_flower.utils.progress import log

_LARGE_MEGABYTES = 100


def create_run(job: Job, grid: Grid, router: ClientRouter) -> Run:
    """Create the run from the clients that are there."""
    settings = job.settings
    expected = settings.sites.expected if settings.is_remote else 0
    hosts = router.directory.wait_for(grid, job.clients * settings.is_remote, expected)
    if len(hosts) < expected:
        raise RunFailed(
            f"{len(hosts)} of {expected} sites connected within sites.patience "
            f"({', '.join(hosts) or 'none'}). Start the others, or lower sites.expected."
        )
    profiles, outcome = ask_profiles(settings, grid, router, hosts)
    outcome.require_all()
    run = Run(job.out, first_record(job, profiles))
    router.record = run.record
    for client, own in profiles.items() if settings.is_remote else ():
        log.info(
            "%s holds %d samples for training. %s", client, own.examples, " ".join(own.account)
        )
    if any(_input_spec_of(profile) != run.record.input_spec for profile in profiles.values()):
        profiles, outcome = ask_profiles(settings, grid, router, hosts)  # Now brought to it.
        outcome.require_all()
    if run.record.architecture.conditioned:
        run.save_label_counts({})
    admit(run, profiles)
    if settings.audit.canaries:
        create_key(run, settings)
    _warn_of_random_frozen_layers(run.record.architecture)
    _warn_of_large_cnn(run.record.architecture)
    return run


def ask_profiles(
    settings: Settings,
    grid: Grid,
    router: ClientRouter,
    clients: Iterable[str],
    with_labels: bool = False,
) -> tuple[dict[str, Profile], Outcome[Profiles]]:
    """Ask `clients` what they hold, and for a conditioned model their label counts."""
    instruction = Describe(
        settings=settings,
        with_labels=with_labels or bool(settings.model.conditioned),
        digests=recorded_digests(router),
    )
    outcome = router.ask(grid, protocol.DESCRIBE, instruction, dict.fromkeys(clients, 1))
    answers = ((c, reply.profiles.get(c)) for asked, reply in outcome.replies for c in asked)
    return {client: profile for client, profile in answers if profile}, outcome


def recorded_digests(router: ClientRouter) -> dict[str, str]:
    """Return the hash of the training split of each member that has no ledger yet."""
    clients = router.record.clients if router.record else []
    return {
        c.id: c.digest for c in clients if c.state == "member" and c.digest and c.samples is None
    }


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
    clients = {client.id: client for client in run.record.clients}
    counts = dict(stored := run.stored_label_counts())
    for name, profile in profiles.items():
        client = clients.setdefault(name, Client(id=name, examples=0, digest=""))
        client.is_empty = not profile.examples
        if profile.ledger:
            client.samples, client.missing = profile.ledger.samples, profile.ledger.missing
        if profile.examples or not client.missing:
            client.examples, client.digest = profile.examples, profile.digest
            client.domains = profile.domains
            counts[client.source or name] = counts_of(run, profile)
    run.record.clients = [clients[client] for client in sort_names(clients)]
    if run.record.architecture.conditioned and counts != stored:
        run.save_label_counts({client: counts[client] for client in sort_names(counts)})


def counts_of(run: Run, profile: Profile) -> list[int]:
    """Return a profile's count of each of the run's classes."""
    return [(profile.labels or {}).get(name, 0) for name in run.record.classes]


def first_record(job: Job, profiles: Mapping[str, Profile]) -> RunRecord:
    """Return a new run's record, without clients yet, or refuse a job that these cannot do."""
    settings, ids = job.settings, sort_names(profiles)
    is_for_clients = "forget" in job.steps or (settings.forget.client and "import" not in job.steps)
    if is_for_clients and not settings.forget.is_partial:
        choose_leavers(settings, ids, ids)
    lists = {tuple(profile.classes) for profile in profiles.values()}
    spelt = {standard_spelling(name): name for own in sorted(lists, reverse=True) for name in own}
    classes = list(lists.pop()) if len(lists) == 1 else sort_names(spelt.values())
    classes = in_class_order(classes, settings.data.class_order)
    if settings.is_remote and settings.sites.classes:
        classes = list(dict.fromkeys(settings.sites.classes))
    if settings.forget.is_partial:
        check_names(settings, ids, classes)
    task, (mean, std) = merged_task(profiles.values()), _normalisation(settings, profiles)
    backbone, pretrained = task.network_for(settings.model.name, settings.model.weights)
    architecture = Architecture(
        backbone=backbone,
        **shape_fields(task.shape),
        classes=len(classes),
        conditioned=bool(settings.model.conditioned),
        pretrained=pretrained,
        init=settings.model.init,
        freeze=settings.model.freeze,
        mean=mean,
        std=std,
    )
    initial_weights(architecture, 0)
    named_class_weights(settings.train.class_weights, classes)
    if settings.train.augment:
        task_of(architecture).augmentation(settings.train.augment)
    if settings.audit.canaries:
        task_of(architecture).canary(b"")
        named_key(settings)
    return RunRecord(
        version=__version__,
        settings=as_flat(settings),
        architecture=architecture,
        classes=classes,
        clients=[],
    )


def _normalisation(
    settings: Settings, profiles: Mapping[str, Profile]
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the network's mean and std: the settings', or those that the data sets imply."""
    implied = {profile.normalisation for profile in profiles.values()}
    if len(implied) > 1:
        raise BadInput(
            "The clients' data sets seem to be normalised in different ways. Give the values of "
            "their Normalize in model.mean and model.std."
        )
    if own := implied.pop():
        return own[:1], own[1:]
    return settings.model.mean, settings.model.std


def _warn_of_large_cnn(architecture: Architecture) -> None:
    side = ((architecture.image_size - 4) // 2 - 4) // 2
    megabytes = 64 * side * side * 512 * 4 / 1e6
    if architecture.backbone == "cnn" and megabytes > _LARGE_MEGABYTES:
        log.warning(
            "At %d pixels a side, cnn has %.0f MB of weights, and training takes some twenty times "
            "that in memory. Use model.name=resnet18, or data.image-size=64.",
            architecture.image_size,
            megabytes,
        )


def _warn_of_random_frozen_layers(architecture: Architecture) -> None:
    """Warn if frozen weights depend on the seed. A user's factory may load its own."""
    if not architecture.freeze or architecture.pretrained:
        return
    one, other = build(architecture, 0), build(architecture, 1)
    ones, others = one.state_dict(), other.state_dict()
    if any(not ones[name].equal(others[name]) for name in one.frozen):
        log.warning(
            "Training from the start leaves the layers in model.freeze at random values. Give "
            "pretrained ones in model.weights."
        )


def _input_spec_of(profile: Profile) -> InputSpec:
    return InputSpec(**profile.model_dump(include=set(InputSpec.model_fields)))
