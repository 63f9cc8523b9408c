"""A job: the steps of a command, which `fu` checks and the ServerApp then runs.

Planning writes nothing, so bad input changes nothing. This module loads no torch.
"""

import pkgutil
from collections.abc import Collection, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import BaseModel, Field, SerializeAsAny, computed_field, model_validator

from fu_flower.ops import arguments
from fu_flower.requests.request import Exclusions
from fu_flower.requests.targets import NO_TARGETS, Targets
from fu_flower.settings import Flat, Settings, validate
from fu_flower.store.keys import IdKey, SealedKey, operator_key_path
from fu_flower.store.layout import ID_KEY_FILE, LABELS_FILE, LEDGER_FILE, RUN_FILE
from fu_flower.store.records import RunRecord
from fu_flower.store.run import Run
from fu_flower.strategies import registry
from fu_flower.trackers.registry import find_trackers
from fu_flower.utils.errors import BadInput

if TYPE_CHECKING:
    from flwr.serverapp import Grid

    from fu_flower.federation import ClientRouter, Federation


class _Subclassed(BaseModel):
    """Its JSON names its class, so the ServerApp imports only the commands that it runs."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def kind(self) -> str:
        """The class's module within this package, and its name."""
        return f"{type(self).__module__.removeprefix(f'{__package__}.')}:{type(self).__name__}"

    @model_validator(mode="wrap")
    @classmethod
    def _as_its_kind(cls, content: Any, validate: Any) -> Any:
        if isinstance(content, dict) and (kind := content.pop("kind", None)):
            return pkgutil.resolve_name(f"{__package__}.{kind}").model_validate(content)
        return validate(content)


class Step(_Subclassed):
    """One command, with its arguments as fields. All its methods but `run` refuse bad input early.

    Attributes:
        has_rounds: Whether it trains, so that trackers and the canaries' key take part.
        runs_methods: Whether it runs unlearning methods, which may read the server's data.
        admits_sites: Whether it first asks what the clients hold, and lets new sites join.
    """

    has_rounds: ClassVar[bool] = False
    runs_methods: ClassVar[bool] = False
    admits_sites: ClassVar[bool] = False

    def check(self, job: "Job", run: Run | None) -> None:
        """Raise BadInput for what can be refused without the clients. A new `run` is None."""

    def check_clients(self, job: "Job", record: RunRecord, clients: list[str]) -> None:
        """Raise BadInput if a new run with this record and these clients cannot do the step."""

    def reads(self, job: "Job", run: Run) -> Collection[str]:
        """Return the clients whose data must be what the run has recorded."""
        return run.members

    def begin(self, job: "Job") -> None:
        """As the first step, do in the `fu` process what must hold even if Flower is down."""

    def create_run(self, job: "Job", grid: "Grid", router: "ClientRouter") -> "Federation":
        """Make the run that the job lacks, if this is the first step."""
        raise BadInput(f"{job.out} has no model yet. Train it with `fu train --out`.")

    def run(self, federation: "Federation", job: "Job") -> None:
        """Do the work, in the ServerApp."""


class Job(_Subclassed):
    """The steps to take on the run at `out`.

    Attributes:
        settings: Those that the clients are sent. They name no targets.
        targets: What the command asks to forget.
        sealed_key: The run's key for ids, unless that is lost.
        operator_key: The file of the key that opens it, since a ServerApp may have another home.
        is_light: Whether its work is too little to repay the start of Ray.
        given: The settings that the user gave. They stay in the `fu` process.
        id_names: The id behind each hash, for errors. They stay there too.
    """

    out: Path
    settings: Settings
    targets: Targets = Targets()
    steps: tuple[SerializeAsAny[Step], ...] = ()
    sealed_key: SealedKey | None = None
    operator_key: Path = Field(default_factory=operator_key_path)
    is_light: bool = Field(default=False, exclude=True)
    given: Flat = Field(default={}, exclude=True, repr=False)
    id_names: dict[str, str] = Field(default={}, exclude=True, repr=False)

    @classmethod
    def draft(
        cls, out: str | Path | Run, given: Flat, is_new: bool = False, methods: Sequence[str] = ()
    ) -> Self:
        """Return a job without steps, with `given` laid over the run's settings.

        Args:
            out: The run folder. It must hold a run, unless one that `is_new` is welcome.
            given: Settings by key.
            is_new: Whether the job may create the run.
            methods: Methods whose options `given` may hold, beside those that it names.
        """
        path, given = Path(out).expanduser().absolute(), arguments.with_names(given, methods)
        arguments.check_text(path, *given.values())
        if (run := Run.started(path) if is_new else Run.open(path)) is None:
            ours = ("logs", LABELS_FILE, ID_KEY_FILE, LEDGER_FILE)
            arguments.check_out(path, "run", RUN_FILE, ours)
        else:
            run.model_file()
        sealed = key_for(path, run)
        given = NO_TARGETS | given if given.keys() & NO_TARGETS else given
        given, id_names = arguments.with_hashed_ids(given, sealed.opened() if sealed else None)
        settings = registry.resolve(given, run.settings if run else None, methods)
        if run and not given.keys() & arguments.PREPARATION:
            arguments.check_unchanged(run, settings)
        return cls(
            out=path,
            settings=settings,
            targets=Targets.of(settings),
            sealed_key=sealed,
            given=given,
            id_names=id_names,
        )

    @property
    def runtime(self) -> str:
        """The runtime that does the job."""
        if self.settings.runtime != "auto":
            return self.settings.runtime
        return "inline" if self.is_light else "simulation"

    def with_steps(self, *steps: Step) -> Self:
        """Return the job with its steps and its final settings, once each step has checked it."""
        job, run = self.model_copy(update={"steps": steps}), Run.started(self.out)
        if run is None or any(step.has_rounds for step in steps):
            find_trackers(job.settings)
        if run is None:
            job.settings = arguments.for_new_run(job.settings, job.given)
        elif job.given.keys() & arguments.PREPARATION:
            job.settings = arguments.prepared(job.settings)
            arguments.check_unchanged(run, job.settings)
        job.settings = validate(NO_TARGETS, job.settings)
        for step in steps:
            step.check(job, run)
        return job

    def execute(self, grid: "Grid") -> None:
        """Run the steps. The caller holds the run's lock."""
        from fu_flower.engine import computing  # Late, as these bring in torch.
        from fu_flower.trackers.delivery import send_missing_rounds

        has_rounds = any(step.has_rounds for step in self.steps)
        for tracker in find_trackers(self.settings).values() if has_rounds else ():
            tracker.check()
        with computing(self.settings.device, self.settings.engine.deterministic):
            federation = self._federation(grid)
            for step in self.steps:
                step.run(federation, self)
        if has_rounds:
            send_missing_rounds(federation.run, self.settings)

    def _federation(self, grid: "Grid") -> "Federation":
        """Return the run with its clients, after making it or bringing its record up to date."""
        from fu_flower.federation import ClientRouter, Federation
        from fu_flower.models.networks import frozen_names
        from fu_flower.ops.sites import refresh

        frozen_names.cache_clear()  # A user's factory may have been edited since the last job.
        run = Run.started(self.out)
        if self.sealed_key:
            self.sealed_key.save(self.out)
        if run is None:
            (self.out / LEDGER_FILE).unlink(missing_ok=True)
            return self.steps[0].create_run(self, grid, ClientRouter(self.settings, self.out))
        federation = Federation.of(run, self.settings, grid)
        if self.steps[0].admits_sites:
            refresh(federation, admits=True)
        return federation


def key_for(path: Path, run: Run | None) -> SealedKey | None:
    """Return the key in a run folder, or else a new one, unless the run's requests need theirs."""
    sealed, needed = SealedKey.of(path), run.id_key_id if run else None
    if needed:
        return sealed if sealed and sealed.key_id == needed else None
    return sealed if sealed and (run or sealed.opened()) else SealedKey.sealing(IdKey())


def exclusions_of(run: Run, sealed: SealedKey | None) -> Exclusions:
    """Return what a run's requests exclude, with the secret of its key if that can be opened."""
    key, key_id = sealed and sealed.opened(), sealed.key_id if sealed else run.record.id_key_id
    return run.record.exclusions(key_id or "", key.secret if key else "", str(run.path))


def default_folder() -> Path:
    """Return a new run folder, named for the time."""
    return Path("runs", datetime.now().strftime("%Y-%m-%d-%H%M%S")).absolute()
