"""Every setting of the core, with its type, default and meaning.

A method declares its own settings beside its class.
"""

from typing import Literal

from pydantic import Field

from fu_flower.settings.options import (
    MOST,
    Deviations,
    Means,
    Names,
    Numbers,
    Options,
    Rounds,
    Shares,
    positive,
)

AUTO = "auto"
"""The `forget.method` that takes the cheapest exact way."""


LOCAL_RUNTIMES = ("auto", "simulation", "inline")


class DataSettings(Options):
    """Where the samples come from, and how simulated clients share them."""

    source: str = Field(
        default="digits",
        min_length=1,
        description="A data set's name, a path, `hf://OWNER/NAME` or `module:factory`.",
    )
    task: Literal["auto", "image", "video", "table", "text"] = Field(
        default="auto", description="The kind of sample. `auto` goes by the files and columns."
    )
    columns: Names = Field(
        default=(), description="Which column is what, such as `label:diagnosis,client:hospital`."
    )
    levels: Names = Field(
        default=(),
        description="What each level of folders is, such as `label,group`. `ignore` skips one.",
    )
    missing: Names = Field(
        default=(),
        description="The cells that mean no value. Default: `usual`, for `NA`, `?` and the like.",
    )
    ids: Literal["find", "named"] = Field(
        default="find",
        description="Whether columns such as `patient` and `hospital`, and DICOM's `PatientID`, "
        "give the groups and clients unasked.",
    )
    alike: Literal["ask", "merge", "apart"] = Field(
        default="ask", description="Whether names such as `north` and `North.` are one."
    )
    zeros: Literal["keep", "drop"] = Field(
        default="keep", description="Whether the codes `0213` and `213` differ."
    )
    hidden: Literal["skip", "use"] = Field(
        default="skip", description="Whether a workbook's hidden sheets are read."
    )
    accept: Names = Field(
        default=(), description="The questions on which the reader's guess stands, or `all`."
    )
    encoding: str | None = Field(
        default=None, description="A table's encoding, such as `cp1251`. Default: detected."
    )
    decimal: Literal["auto", "point", "comma"] = Field(
        default="auto", description="The decimal sign in a table's numbers."
    )
    tokens: int = Field(
        default=128, ge=8, le=8192, description="For text: the most tokens that are read of one."
    )
    prefix: str = Field(
        default="auto", description="What is put before each text. `auto`: as its encoder wants."
    )
    pixel_range: Numbers = Field(
        default=(),
        description="Black and white in images of more than 8 bits, such as `0,2047`.",
    )
    deep_range: Numbers = Field(
        default=(),
        description="Pairs of black and white for grey images of over 8 bits. Each image takes "
        "the first that holds it. Default: its format's range.",
    )
    masks: Literal["skip", "use"] = Field(
        default="skip", description="Whether what looks like another image's mask is a sample."
    )
    class_order: Names = Field(
        default=(),
        description="The classes in the order of the logits, or `alphabetical` as torchvision's "
        "ImageFolder has them. Default: numbers by their value.",
    )
    partition: Literal[
        "iid", "dirichlet", "pathological", "disjoint", "domain", "domain-shards", "natural"
    ] = Field(
        default="dirichlet",
        description="How the samples are divided among the clients. The default is `natural` if "
        "your data names its clients, and else `iid` for tables and text.",
    )
    clients: int = Field(
        default=10,
        ge=2,
        le=100_000,
        description="The number of clients, unless they are the data's own or its domains.",
    )
    concentration: float = Field(
        default=0.01,
        gt=0,
        description="For `dirichlet`: the lower, the fewer classes a client holds.",
    )
    classes_per_client: int = Field(default=2, ge=1, description="For `pathological`.")
    limit: int | None = Field(default=None, ge=1, description="Use a seeded subset this large.")
    classes: int | None = Field(
        default=None,
        ge=2,
        description="Use a seeded choice of classes. Default: all; `domainnet`: 30.",
    )
    public: int = Field(
        default=0,
        ge=0,
        description="Samples of the source set aside for the server, beyond `limit`.",
    )
    image_size: int | None = Field(
        default=None,
        ge=16,
        le=1024,
        description="Pixels a side. Default: the source's, within 16 to 64, or as pretrained "
        "weights were published.",
    )
    resample: Literal["bilinear", "bicubic"] = Field(
        default="bilinear", description="How images are resized. Pretrained weights bring theirs."
    )
    frames: int = Field(default=16, ge=1, le=1024, description="For videos: frames a clip.")
    split: Literal["auto", "by-name", "stratified"] = Field(
        default="auto",
        description="How splits are drawn. `auto`: `by-name`, unless a simulation deals out a "
        "named data set, or one without groups.",
    )
    validation: float = Field(
        default=0.1, ge=0, lt=1, description="Each client's share kept for tuning."
    )
    test: float = Field(
        default=0.25, ge=0, lt=1, description="Each client's share kept for the audit."
    )
    seed: int | None = Field(
        default=None, ge=0, description="Fixes the subset, partition and splits. Default: `seed`."
    )


class ServerSettings(Options):
    """The server's own samples, for methods that need some."""

    data: str | None = Field(
        default=None, description="A data set's name, or a path. Default: the `data.public` split."
    )
    limit: int | None = Field(default=None, ge=1, description="Use a subset this large.")


class ModelSettings(Options):
    """The network."""

    name: str = Field(
        default="cnn",
        description="`cnn`, a torchvision classifier such as `resnet18`, either with `-lstm` for "
        "videos, `timm:NAME`, a model on the Hub as `hf://OWNER/NAME`, or `module:factory`. For "
        "tables and text, `mlp`, which `cnn` stands for there, or `linear`.",
    )
    weights: str | None = Field(
        default=None,
        description="Pretrained weights: a file, `hf://OWNER/NAME`, or torchvision's `DEFAULT`. "
        "For text under `mlp` or `linear`: the frozen encoder.",
    )
    lora: int = Field(
        default=0, ge=0, le=1024, description="The rank of LoRA's adapters. 0: all weights train."
    )
    tokeniser: str | None = Field(
        default=None,
        description="For your own classifier of text: its model, as `hf://OWNER/NAME`.",
    )
    conditioned: Literal["auto"] | bool = Field(
        default="auto",
        description="Add ZeroFU's condition module. `auto`: if a prepared method needs it.",
    )
    init: Literal["he", "pytorch"] = Field(
        default="he",
        description="How `cnn` and the condition module start. `pytorch` is the paper's.",
    )
    freeze: Names = Field(
        default=(),
        description="Layers that never change, by their names in the network, such as "
        "`conv1,bn1,layer1`. `backbone`: all but the head.",
    )
    mean: Means = Field(
        default=(),
        description="What is subtracted from pixels from 0 to 1: one value, or three for red, "
        "green and blue. Default: as pretrained weights were published, or else 0.5.",
    )
    std: Deviations = Field(default=(), description="What they are then divided by. Likewise.")


class TrainSettings(Options):
    """Federated training, and every retraining."""

    rounds: int = Field(default=20, ge=1, le=MOST, description="Federated rounds.")
    algorithm: str = Field(
        default="fedavgm",
        description="`fedavg`, `fedavgm`, `fedprox`, `fedadam`, `fedyogi`, or `module:Class`. "
        "`ridge` trains in closed form, with no rounds.",
    )
    server_learning_rate: float = positive(1.0, "For `fedavgm`: the factor on the server's step.")
    server_momentum: float = Field(default=0.8, ge=0, lt=1, description="For `fedavgm`.")
    proximal_mu: float = Field(
        default=0.01, ge=0, description="For `fedprox`: μ, on the distance to the global weights."
    )
    eta: float = positive(0.01, "For `fedadam` and `fedyogi`: the server's learning rate.")
    beta_1: float = Field(
        default=0.9, ge=0, lt=1, description="For both: the first moment's decay."
    )
    beta_2: float = Field(default=0.99, ge=0, lt=1, description="For both: the second's.")
    tau: float = positive(1e-3, "For both: what is added to the second moment's root.")
    epochs: int = Field(default=2, ge=1, le=10_000, description="Local epochs a round.")
    batch_size: int = Field(default=32, ge=1, description="Samples a step.")
    optimiser: Literal["sgd", "adam", "adamw"] = Field(
        default="sgd", description="Of local steps. Its state is reset each round."
    )
    lr: float = Field(default=0.05, gt=0, le=1e38, description="Its learning rate.")
    schedule: Literal["cosine", "linear", "step", "constant"] = Field(
        default="cosine",
        description="How the rate falls over the rounds. `step`: at half and at three quarters.",
    )
    schedule_rounds: int | None = Field(
        default=None, ge=1, description="The schedule's length. Default: the first `train.rounds`."
    )
    restarts: Rounds = Field(
        default=(),
        description="The rounds after which the schedule starts again. Raising `train.rounds` past "
        "its end adds one.",
    )
    restart_rates: Shares = Field(
        default=(), description="The share of `train.lr` at which each begins. Default: 1."
    )
    final_lr: float = Field(
        default=0.05,
        gt=0,
        le=1,
        description="Where the schedule ends, as a share of `train.lr`.",
    )
    warmup: int = Field(default=0, ge=0, description="Rounds over which the rate first rises.")
    lr_decay: float = Field(
        default=1.0, gt=0, le=1, description="Multiplies the rate after each round."
    )
    momentum: float = Field(default=0.0, ge=0, lt=1, description="For `sgd`.")
    weight_decay: float = Field(default=0.0, ge=0, le=1e38, description="Its weight decay.")
    clip: float = Field(
        default=2.0, ge=0, le=1e38, description="The gradient's greatest length. 0: no clipping."
    )
    logit_adjustment: float = Field(
        default=1.0,
        ge=0,
        description="The weight of a client's log label prior in its loss, against label skew.",
    )
    class_weights: Names = Field(
        default=(), description="`balanced` within each client, or such as `ill:5,well:1`."
    )
    augment: Names = Field(
        default=(),
        description="Random changes to each training sample: any of `crop`, `shift`, `rotate`, "
        "`flip`, `vertical-flip`, `colour`, `grey` and `erase`, or with an amount, as `rotate:30`.",
    )
    keep: Literal["last", "best"] = Field(
        default="last", description="Which round's model to keep. `best`: by validation accuracy."
    )
    precision: Literal["float32", "bfloat16"] = Field(
        default="float32", description="Of local steps. The weights stay in float32."
    )
    fraction: float = Field(
        default=1.0, gt=0, le=1, description="The share of clients in each round."
    )
    quorum: float = Field(
        default=0.5,
        gt=0,
        le=1,
        description="The share of a round's clients that must deliver an update.",
    )
    deadline: float = Field(
        default=3600, gt=0, description="Seconds that nodes have for each answer."
    )
    prepare_for: Names = Field(
        default=(),
        description="Methods to keep possible, or `all`. Default: `forget.method`. For `auto` that "
        "is `zerofu` in a simulation on images with no groups, and else `retrain`.",
    )


class LogSettings(Options):
    """The experiment trackers that get each round's metrics."""

    to: Names = Field(
        default=(),
        description="Any of `tensorboard`, `mlflow`, `wandb` and `module:Class`. It can change at "
        "any time.",
    )


class ForgetSettings(Options):
    """The erasure request."""

    client: Names = Field(
        default=(),
        description="Who leaves. Default for `fu run`: the first client. Beside the next four "
        "keys it says where to look, and nobody leaves.",
    )
    group: Names = Field(default=(), description="The groups, such as people, to forget.")
    sample: Names = Field(default=(), description="The ids of the samples to forget.")
    class_: Names = Field(default=(), description="The classes to forget.")
    missing: bool = Field(default=False, description="Forget the samples that have vanished.")
    everywhere: bool = Field(
        default=False, description="An id means the same person or sample at every site."
    )
    method: str = Field(
        default=AUTO,
        description="How: a name from `fu methods`, or `module:Class`. `auto` takes the cheapest "
        "exact way, but in `fu run` ZeroFU if the run is prepared for it. It also stands in for a "
        "run's method that does not serve the targets.",
    )
    recovery_rounds: int = Field(
        default=0,
        ge=0,
        le=MOST,
        description="Rounds of training on the retained clients after the method.",
    )
    recovery_epochs: int | None = Field(
        default=None,
        ge=1,
        le=10_000,
        description="Local epochs in each of them. Default: `train.epochs`.",
    )


class AuditSettings(Options):
    """The comparison with retraining."""

    retrainings: int | None = Field(
        default=None,
        ge=0,
        le=1000,
        description="Reference retrainings, before any are added. Default: 2; across machines, 0.",
    )
    max_retrainings: int | None = Field(
        default=None,
        ge=0,
        le=1000,
        description="Add references up to this many while a verdict is open. Default: 4, but none "
        "are added across machines or if `audit.retrainings` is set.",
    )
    margin: float = Field(
        default=0.05,
        gt=0,
        lt=1,
        description="The loss of retained accuracy that a pass tolerates, and the least gap "
        "between the original and retraining that counts.",
    )
    relearning_rounds: int = Field(
        default=1, ge=0, description="Rounds on retained data in the relearning test. 0: no test."
    )
    features: int = Field(
        default=600,
        ge=0,
        description="Samples whose features go to the server for t-SNE and the logistic attack.",
    )
    backdoor: bool = Field(
        default=False,
        description="Mark the leaver's data with a trigger in training. Simulation only.",
    )
    backdoor_clients: Names = Field(
        default=(),
        description="Whose data is marked. Default: `forget.client` when training starts.",
    )
    backdoor_share: float = Field(
        default=0.5, gt=0, le=1, description="The share of their training images that is marked."
    )
    canaries: int = Field(
        default=0,
        ge=0,
        le=4096,
        description="Synthetic samples that each client also trains on, for `canary_p`. 0: none.",
    )
    canary_key: str | None = Field(
        default=None,
        description="A file that holds the canaries' key. Default: a random key in the run folder.",
    )


class SitesSettings(Options):
    """The sites of a real federation."""

    expected: int = Field(default=2, ge=2, description="Sites that a new run waits for.")
    patience: float = Field(
        default=120, ge=0, description="Seconds that a command waits for sites to connect."
    )
    classes: Names = Field(
        default=(), description="The class names. Default: all that the first sites have."
    )
    weight_cap: float = Field(
        default=10,
        ge=1,
        description="A site counts as at most so many times the other sites' median size.",
    )
    simulate_masks: bool = Field(
        default=False, description="Have simulated clients mask their sums as real sites do."
    )


class EngineSettings(Options):
    """How the work is laid out on the hardware."""

    cores: int | None = Field(default=None, ge=1, description="CPU cores to use. Default: all.")
    server_threads: int = Field(
        default=2,
        ge=1,
        description="CPU threads for the server's own steps. The count changes rounding.",
    )
    graphs: bool = Field(default=True, description="On a GPU, capture each step as a CUDA graph.")
    streams: int = Field(
        default=32, ge=1, description="On a GPU, the most clients that train at once."
    )
    compile: bool = Field(default=False, description="Put local steps through `torch.compile`.")
    deterministic: bool = Field(
        default=False, description="On a GPU, use only kernels that repeat exactly."
    )
    side_by_side: Literal["auto"] | bool = Field(
        default="auto",
        description="Give workers whole references, methods or cells. `auto`: on several GPUs.",
    )
    ray_address: str | None = Field(
        default=None,
        pattern=r"^\S+:\d{1,5}$",
        description="`HOST:PORT` of a Ray cluster's head. Default: start Ray on this machine.",
    )


class Settings(Options):
    """All that a run depends on."""

    seed: int = Field(default=0, ge=0, description="All randomness is derived from it.")
    device: Literal["auto", "cpu", "cuda"] = Field(
        default="auto", description="`auto` prefers a GPU."
    )
    runtime: str = Field(
        default="auto",
        min_length=1,
        description="`simulation` (Flower on Ray), `inline` (one process), or a SuperLink's name. "
        "`auto` is `inline` for a command that trains nothing, and for a request or an audit on a "
        "run in closed form, or on one that trained in under 10 s. It is else `simulation`.",
    )
    extra: str | None = Field(
        default=None, description="The settings of other packages' methods, as a JSON object."
    )
    data: DataSettings = DataSettings()
    server: ServerSettings = ServerSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    log: LogSettings = LogSettings()
    forget: ForgetSettings = ForgetSettings()
    audit: AuditSettings = AuditSettings()
    sites: SitesSettings = SitesSettings()
    engine: EngineSettings = EngineSettings()
    method_options: str = "{}"
    """The keys that begin with a method's name, as a JSON object. Each method checks its own."""

    @property
    def data_seed(self) -> int:
        """The seed of the subset, the partition and the splits."""
        return self.seed if self.data.seed is None else self.data.seed

    @property
    def has_chosen_classes(self) -> bool:
        """Whether the user has listed the classes, so that they owe nothing to the data."""
        return bool(self.sites.classes) or self.data.class_order not in ((), ("alphabetical",))

    @property
    def is_remote(self) -> bool:
        """Whether the clients are real sites, which name their own data."""
        return self.runtime not in LOCAL_RUNTIMES

    @property
    def is_closed_form(self) -> bool:
        """Whether the whole training is a sum over clients and one solve."""
        return self.train.algorithm.lower() == "ridge"

    @property
    def simulated_source(self) -> str:
        """`data.source`, or nothing where real sites name their own."""
        return "" if self.is_remote else self.data.source

    @property
    def retrainings(self) -> int:
        """How many references of a kind an audit begins with."""
        chosen = self.audit.retrainings
        return min(2, self.max_retrainings) if chosen is None else chosen

    @property
    def max_retrainings(self) -> int:
        """How many references of a kind an audit may end with."""
        first, most = self.audit.retrainings, self.audit.max_retrainings
        if first is None and most is None:
            return 0 if self.is_remote else 4
        return max(first or 0, most or 0)

    @property
    def server_source(self) -> str | None:
        """Where the server's images come from, if not from `data.public`."""
        embedded = self.simulated_source == "styled-digits" and not self.data.public
        return self.server.data or ("styled-digits-public" if embedded else None)

    @property
    def has_server_data(self) -> bool:
        """Whether the server has images of its own."""
        return bool(self.server_source or self.data.public)
