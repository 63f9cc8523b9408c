"""Starting a run: asking the clients who they are, and writing the first record."""

from collections.abc import Mapping

from flwr.serverapp import Grid

from fu_flower import __version__
from fu_flower.data.agreement import agreed_classes
from fu_flower.federation import ClientRouter, Federation
from fu_flower.federation.protocol import Profile
from fu_flower.models import build, hub, initial_weights
from fu_flower.models.architecture import CENTRED, FIXED, Architecture
from fu_flower.models.extension import is_personalised
from fu_flower.models.losses import named_class_weights
from fu_flower.models.networks import has_fixed_parameters
from fu_flower.models.trial import try_batches
from fu_flower.ops.job import Job
from fu_flower.ops.run_method import check_policies
from fu_flower.ops.sites import admit, ask_profiles
from fu_flower.ridge.choice import closed_form
from fu_flower.settings import Settings, as_flat
from fu_flower.store.keys import create_key, named_key
from fu_flower.store.records import RunRecord
from fu_flower.store.run import Run
from fu_flower.strategies.ridge import Ridge
from fu_flower.tasks import merged_task, task_of
from fu_flower.tasks.base import shape_fields
from fu_flower.utils import importing
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.names import in_class_order, sort_names
from fu_flower.utils.progress import log

_LARGE_MEGABYTES = 100


def create_run(
    job: Job, grid: Grid, router: ClientRouter, awaited: tuple[str, ...] = ()
) -> Federation:
    """Create the run from the clients that are there, once the `awaited` sites have connected."""
    settings = job.settings
    expected = settings.sites.expected if settings.is_remote else 0
    hosts = router.directory.wait_for(grid, awaited * settings.is_remote, expected)
    if len(hosts) < expected:
        raise RunFailed(
            f"{len(hosts)} of {expected} sites connected within sites.patience "
            f"({', '.join(hosts) or 'none'}). Start the others, or lower sites.expected."
        )
    profiles = ask_profiles(router, grid, settings, hosts, False).require_all()
    run = Run(job.out, first_record(job, profiles))
    federation = Federation(run, settings, grid, router.for_run(run))
    for client, profile in profiles.items() if settings.is_remote else ():
        account = " ".join(profile.account)
        log.info("%s holds %d samples for training. %s", client, profile.examples, account)
    if settings.is_closed_form:
        check_policies(Ridge, federation, hosts)
    with_labels = is_personalised(run.record.architecture)
    profiles = ask_profiles(federation.router, grid, settings, hosts, with_labels).require_all()
    if with_labels:
        run.save_label_counts({})
    admit(run, profiles)
    if settings.audit.canaries:
        create_key(run, settings)
    _warn_of_random_frozen_layers(run.record.architecture)
    _warn_of_large_cnn(run.record.architecture)
    return federation


def first_record(job: Job, profiles: Mapping[str, Profile]) -> RunRecord:
    """Return a new run's record, without clients yet, or refuse a job that these cannot do."""
    settings = job.settings
    kinds = {client: profile.kinds for client, profile in profiles.items()}
    classes = agreed_classes([p.classes for p in profiles.values()], kinds, settings)
    classes = in_class_order(classes, settings.data.class_order)
    if settings.is_remote and settings.sites.classes:
        classes = list(dict.fromkeys(settings.sites.classes))
    task, (mean, std) = merged_task(profiles.values()), _normalisation(settings, profiles)
    backbone, pretrained = task.network_for(settings.model.name, settings.model.weights)
    unless_given = CENTRED if task.shape.channels else ()
    factory = task.factory_name(backbone)
    if unless_given and not (mean or std) and (known := hub.preprocessing(factory, pretrained)):
        mean, std = known.mean, known.std
    has_pooling = (
        task.name == "token" and hub.is_named(factory) and hub.has_text_classifier(factory)
    )
    architecture = Architecture(
        backbone=backbone,
        **shape_fields(task.shape),
        classes=len(classes),
        conditioned=bool(settings.model.conditioned),
        pretrained=pretrained,
        init=settings.model.init,
        freeze=settings.model.freeze,
        lora=settings.model.lora,
        pooling="own" if has_pooling else "mean",
        mean=mean or unless_given,
        std=std or unless_given,
    )
    if architecture.lora and not (pretrained or importing.is_reference(factory)):
        raise BadInput(
            f"model.lora adapts pretrained weights, and {backbone} has none. Give model.weights, "
            "or a model.name such as hf://facebook/dinov2-small."
        )
    may_fix = architecture.lora or importing.is_reference(factory)
    if may_fix and has_fixed_parameters(architecture):
        architecture = architecture.model_copy(update={"freeze": (*architecture.freeze, FIXED)})
    if settings.is_closed_form:
        architecture = closed_form(architecture, settings, is_adapted=True)
    initial_weights(architecture, 0)
    if not settings.is_closed_form:
        try_batches(architecture, settings.train.batch_size)
    named_class_weights(settings.train.class_weights, classes)
    if settings.train.augment:
        task_of(architecture).augmentation(settings.train.augment)
    if settings.audit.canaries:
        task_of(architecture).canary(b"")
        named_key(settings)
    record = RunRecord(
        version=__version__,
        settings=as_flat(settings) | job.targets.as_flat(),
        architecture=architecture,
        classes=classes,
        clients=[],
    )
    for step in job.steps:
        step.check_clients(job, record, sort_names(profiles))
    return record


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
    if pair := implied.pop():
        return pair[:1], pair[1:]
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
