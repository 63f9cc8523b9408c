"""FedSycle: Algorithm 1, where the server trains on images generated in the clients' styles."""

from functools import partial

import torch
from flwr.serverapp import Grid
from safetensors.torch import save
from torch import Tensor

from fu_flower.clients.fedsycle import styles
from fu_flower.engine import Batch, LocalTrainer, UpdateSum, Weights, threads
from fu_flower.engine.configuration import local_schedule
from fu_flower.federation import Workers
from fu_flower.federation.disclosures import Disclosure
from fu_flower.fedsycle import auxiliary
from fu_flower.fedsycle.auxiliary import AuxiliaryData
from fu_flower.fedsycle.backends import check_available, needs_public, open_encoder
from fu_flower.fedsycle.options import FedSycleOptions
from fu_flower.fedsycle.spec import encoder_files, encoder_spec
from fu_flower.models import build, cross_entropy
from fu_flower.models.architecture import Architecture, EncoderSpec
from fu_flower.settings import Settings
from fu_flower.store.layout import CONTACT_SHEET, GENERATED_IMAGES
from fu_flower.store.model import Model
from fu_flower.strategies.method import EVERY_SCOPE, Method, Need
from fu_flower.strategies.training.server_data import ServerTraining
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.files import write_bytes
from fu_flower.utils.progress import log

_SAMPLE = 256


class FedSycle(Method):
    """Retrain fast on a frozen encoder's features, while the server evens out the domains."""

    name = "fedsycle"
    needs = frozenset({Need.RETAINED_DATA})
    scopes = EVERY_SCOPE
    starts_afresh = True
    citation = (
        "Anonymous, FedSycle: Mitigating Post-Unlearning Performance Inconsistency in Federated "
        "Learning via Latent Feature Decoupling"
    )
    tasks = frozenset({"image", "video"})
    discloses = "To the server: a few mean styles, each of `fedsycle.min-cluster` images or more."
    disclosures = frozenset({Disclosure.STYLES})
    options: FedSycleOptions

    @classmethod
    def is_fresh_start(cls, settings: Settings) -> bool:
        return cls.starts_afresh and cls.options_in(settings).start == "fresh"

    @classmethod
    def uses(cls, settings: Settings) -> frozenset[Need]:
        options = cls.options_in(settings)
        return cls.needs | (
            {Need.SERVER_DATA} if options.alpha < 1 and needs_public(options) else set()
        )

    @classmethod
    def learns_at_server(cls, settings: Settings) -> bool:
        return bool(cls.options_in(settings).alpha < 1)

    @classmethod
    def check(cls, settings: Settings) -> None:
        options = cls.options_in(settings)
        if not (options.content or options.backbone):
            raise BadInput("fedsycle.content and fedsycle.backbone cannot both be false.")
        if options.alpha < 1:
            check_available(
                options, encoder_spec(options, settings.simulated_source), settings.has_server_data
            )
        elif options.content:
            for files in encoder_files(encoder_spec(options, settings.simulated_source)):
                files.check()

    def forget(self, grid: Grid, original: Model) -> Model:
        self.trainer.schedule_rounds = self.options.rounds or self.trainer.schedule_rounds
        rounds = self.options.rounds or original.rounds
        return self._retrain(grid, self._first_model(original), rounds)

    def train_original(self, grid: Grid, architecture: Architecture, rounds: int) -> Model:
        return self._retrain(grid, self.fresh(architecture), rounds)

    def _retrain(self, grid: Grid, model: Model, rounds: int) -> Model:
        options, self.architecture = self.options, model.architecture
        if options.alpha == 1:
            return self.train(grid, model, until=rounds)
        encoder = encoder_spec(options, self.settings.simulated_source)
        centroids = self._centroids(grid, encoder)
        with threads(self.settings.engine.server_threads):
            images = self._generate(grid, centroids, encoder)
        schedule = local_schedule(self.settings, options.server_epochs)
        local = LocalTrainer(build(self.architecture), cross_entropy, schedule, self.hardware())
        self._server = ServerTraining(local, images, {}, options.alpha)
        trained = self.train(grid, model, until=rounds)
        self._server.release()
        return trained

    def client_weight(self, client: str) -> float:
        return super().client_weight(client) if self.options.weighting == "size" else 1.0

    def server_step(self, server_round: int, weights: Weights) -> None:
        """Train the server's copy of the model on the auxiliary images (line 9)."""
        if self.options.alpha < 1:
            lr = self.options.server_lr or self.settings.train.lr
            seed = self.seed(server_round, "server")
            self._server.step(weights, lr * self.trainer.decay(server_round), seed)

    def combine(self, updates: UpdateSum, delivered: float) -> Weights:
        """Return α of the clients' mean change, and 1 − α of the server's (Eq. 6)."""
        clients = super().combine(updates, delivered)
        return self._server.mixed(updates.start, clients) if self.options.alpha < 1 else clients

    def _first_model(self, original: Model) -> Model:
        options = self.options
        changes: dict[str, object] = {"encoder": None, "backbone": self.settings.model.name}
        if options.content:
            changes |= {
                "encoder": encoder_spec(options, self.settings.simulated_source),
                "conditioned": False,
            }
        if not options.backbone:
            changes["backbone"] = None
        architecture: Architecture = original.architecture.model_copy(update=changes)
        fresh = self.fresh(architecture)
        if options.start == "fresh":
            return fresh
        inherited = {
            name: value
            for name, value in original.weights.items()
            if name in fresh.weights and value.shape == fresh.weights[name].shape
        }
        return fresh.replace(weights=fresh.weights | inherited, start=original.start)

    def _centroids(self, grid: Grid, encoder: EncoderSpec) -> Tensor:
        """Return the style centroids of all retained clients (lines 2 to 6)."""
        log.info("The clients encode their images")
        outcome = self.query(
            grid,
            styles,
            self.context.members,
            Model(self.architecture, {}),
            self.seed("styles"),
            lambda clients: {"encoder": encoder.model_dump(mode="json")},
        )
        by_client = {}
        for clients, reply in outcome.replies:
            is_same_encoder = reply.values.get("encoder_id") == encoder.id
            for client in clients:
                rows = reply.tensors.get(client, torch.empty(0))
                fits = is_same_encoder and rows.shape[1:] == (encoder.style_width,)
                if fits and rows.isfinite().all():
                    by_client[client] = rows[: self.options.centroids].float()
                else:
                    outcome.failures[client] = f"its centroids are not those of {encoder.id}"
        if not by_client:
            raise RunFailed(f"No client sent its styles ({outcome.explain()}).")
        if outcome.failures:
            log.warning("No images are generated in the styles of %s.", outcome.explain())
        self._styled = sorted(by_client)
        return torch.cat([by_client[client] for client in self._styled])

    def _generate(self, grid: Grid, centroids: Tensor, encoder: EncoderSpec) -> Batch:
        """Return images of every label in every style, with their content features (line 7)."""
        options, context, shape = self.options, self.context, self.architecture
        public = context.server_data() if context.server_data and needs_public(options) else None
        folder = context.run.derived_folder("auxiliary", self._styled)
        record = context.run.record
        auxiliary_data = AuxiliaryData(
            self.settings,
            options,
            encoder,
            record.classes,
            shape,
            public,
            folder,
            record.erased_classes,
        )
        generator = auxiliary_data.load_generator(hardware := self.hardware())
        workers = Workers(grid, context.router, self.settings, context.run.path)
        chunks = [centroids[n :: len(workers)] for n in range(min(len(workers), len(centroids)))]
        workers.spread(
            "image generation", [partial(auxiliary_data.remote_task, chunk) for chunk in chunks]
        )
        generated = auxiliary_data.generate(generator, centroids)
        if context.request:  # A reference keeps none.
            self._save_sample(generated)
        samples = {"image": generated.pixels, "label": generated.labels}
        if shape.encoder:
            samples["content"], _ = open_encoder(encoder, hardware.device).encode(generated.pixels)
        return samples

    def _save_sample(self, generated: auxiliary.Auxiliary) -> None:
        """Keep a contact sheet and a sample beside the result, for the audit and its report."""
        sample = self.context.folder.parent / GENERATED_IMAGES
        run = self.context.run
        run.store.record(sample.parent, "auxiliary files", run.record.sources(self._styled))
        auxiliary.contact_sheet(generated, sheet := sample.with_name(CONTACT_SHEET))
        shuffler = torch.Generator().manual_seed(self.seed("sample"))
        rows = torch.randperm(len(generated.labels), generator=shuffler)[:_SAMPLE]
        write_bytes(
            sample, save({"image": generated.pixels[rows], "label": generated.labels[rows]})
        )
        log.info("%d auxiliary images; some are shown in %s", len(generated.labels), sheet)
