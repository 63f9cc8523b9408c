"""The settings of FedSycle."""

from typing import Literal

from pydantic import Field

from fu_flower.settings.options import Options, positive


class FedSycleOptions(Options):
    """FedSycle. All of them act on a request, and none in training."""

    backend: Literal["compact", "deadiff", "ip-adapter"] = Field(
        default="compact", description="The style models. Only `compact` is meant for a CPU."
    )
    images: int = Field(default=4, ge=1, description="Images for each centroid and label.")
    sampling_steps: int | None = Field(
        default=None,
        ge=1,
        le=500,
        description="Denoising steps. Default: 50 for `deadiff`, 20 for `ip-adapter`, and for "
        "`compact` 10 from noise or 4 for an edit.",
    )
    guidance: float | None = Field(
        default=None,
        ge=1,
        description="Classifier-free guidance; 1 is none. Default: 7.5, and for `compact` 2 from "
        "noise or 1 for an edit.",
    )
    sampling_batch: int | None = Field(
        default=None, ge=1, description="Images generated at once. Default: 4, or 64 for `compact`."
    )
    paint_from: Literal["auto", "noise", "edited-public", "untouched-public"] = Field(
        default="auto",
        description="Where an image starts: pure noise, a public image that is lightly edited "
        "(`compact` only), or a public image left as it is (the control: no diffusion). `auto`: "
        "`edited-public` with the `dinov2` encoder, otherwise `noise`.",
    )
    edit_strength: float = Field(
        default=0.1, ge=0.01, le=1, description="For `edited-public`: the share of noise steps."
    )
    compact_encoder: Literal["auto", "fixed", "dinov2"] = Field(
        default="auto",
        description="`fixed` reads shape and palette, with no download. `dinov2` is for natural "
        "images. `auto`: `fixed` on `digits` and `styled-digits`.",
    )
    compact_steps: int | None = Field(
        default=None,
        ge=1,
        description="Training steps of `compact`'s diffusion model. Default: 1200 to generate from "
        "noise, 600 to edit.",
    )
    dinov2_weights: str = Field(
        default="facebook/dinov2-small",
        min_length=1,
        description="Hub id or folder of the `dinov2` encoder's content model.",
    )
    resnet_weights: str = Field(
        default="timm/resnet18.a1_in1k",
        min_length=1,
        description="Hub id or folder of the ResNet whose stem gives the `dinov2` encoder's style.",
    )
    deadiff_weights: str = Field(
        default="qth/DEADiff", min_length=1, description="Hub id or folder of `deadiff_v1.ckpt`."
    )
    ip_adapter_weights: str = Field(
        default="h94/IP-Adapter",
        min_length=1,
        description="Hub id or folder of IP-Adapter and its image encoder.",
    )
    sd_weights: str = Field(
        default="stable-diffusion-v1-5/stable-diffusion-v1-5",
        min_length=1,
        description="Hub id or folder of Stable Diffusion 1.5. `deadiff` takes only its configs "
        "and tokenizer.",
    )
    alpha: float = Field(
        default=0.9,
        ge=0,
        le=1,
        description="α of Eq. 6. 1 is the ablation with the client side only.",
    )
    content: bool = Field(
        default=True, description="Eq. 5. `false` is the ablation with the server side only."
    )
    backbone: bool = Field(
        default=True, description="`false` leaves a linear classifier on the frozen encoder."
    )
    rounds: int | None = Field(default=None, ge=1, description="Default: as many as the model has.")
    start: Literal["fresh", "original"] = Field(
        default="fresh", description="`original` starts from the trained model, leaver and all."
    )
    weighting: Literal["size", "equal"] = Field(
        default="size", description="Clients' weights: by Algorithm 1, or by Eq. 6."
    )
    centroids: int = Field(default=5, ge=1, description="Style centroids a client, at most.")
    min_cluster: int = Field(default=10, ge=1, description="Images behind each centroid, at least.")
    server_epochs: int = Field(default=1, ge=1, description="The server's epochs a round.")
    server_lr: float | None = positive(None, "η_s. Default: `train.lr`. It decays likewise.")
