"""The settings of FedSycle."""

from typing import Literal

from pydantic import Field

from fu_flower.fedsycle.style_options import StyleOptions


class FedSycleOptions(StyleOptions):
    """FedSycle. All of them act on a request, and none in training."""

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
    server_lr: float | None = Field(
        default=None, gt=0, le=1e38, description="η_s. Default: `train.lr`. It decays likewise."
    )
