"""Class-discriminative pruning: the server's side. The clients' is `clients.baselines.prune`."""

import torch
from flwr.serverapp import Grid
from pydantic import Field
from torch import Tensor

from fu_flower.clients.baselines import prune
from fu_flower.federation.disclosures import Disclosure
from fu_flower.models import restore
from fu_flower.models.layers import convolutions
from fu_flower.settings.options import Options, recovery
from fu_flower.store.model import Model
from fu_flower.strategies.baselines.statistics import pooled_mean
from fu_flower.strategies.method import Method, Need
from fu_flower.utils.errors import BadInput


class PruneOptions(Options):
    """The settings that begin with `prune.`."""

    share: float = Field(
        default=0.05, gt=0, lt=1, description="The share of all channels that each class loses."
    )
    recovery_rounds: int = recovery()


class Prune(Method):
    """Zero the channels that respond most to the class and least to others, and train on."""

    name = "prune"
    needs = frozenset({Need.LEAVER_ONLINE, Need.RETAINED_DATA})
    scopes = frozenset({"class"})
    tasks = frozenset({"image", "video"})
    citation = "Wang et al., Federated Unlearning via Class-Discriminative Pruning, WWW 2022"
    discloses = "To the server: each client's label counts, and each channel's mean for each class."
    disclosures = frozenset({Disclosure.LABEL_COUNTS})
    options: PruneOptions

    def forget(self, grid: Grid, original: Model) -> Model:
        layers = convolutions(restore(original.architecture, original.weights))
        if not (sizes := [layer.channels for layer in layers]):
            raise BadInput(
                "prune needs a network with convolutions that train. Repeat the request with "
                "another method."
            )
        classes, everyone = (
            self.context.run.record.classes,
            {**self.context.members, **self.leavers},
        )
        length = len(classes) * (sum(sizes) + 1)
        sums = pooled_mean(self, grid, prune.activations, everyone, original, self.seed(), length)
        sums, shares = sums.view(len(classes), -1).split([sum(sizes), 1], dim=1)
        means = (sums / shares.clamp(min=1e-12)).split(sizes, dim=1)

        erased = [classes.index(name) for name in self.request.named("class")]
        scores = torch.cat([tf_idf(layer_means)[erased] for layer_means in means], dim=1)
        best = scores.topk(max(1, round(self.options.share * sum(sizes))), dim=1).indices
        is_kept = torch.ones(sum(sizes), dtype=torch.bool).index_fill(0, best.flatten(), False)
        pruned = {}
        for layer, kept, layer_scores in zip(
            layers, is_kept.split(sizes), scores.split(sizes, 1), strict=True
        ):
            kept[layer_scores.amax(dim=0).argmin()] = True  # No layer is emptied.
            names = (f"{name}.{leaf}" for name in layer.layers for leaf in ("weight", "bias"))
            for name in (name for name in names if name in self.vectors.shapes):
                pruned[name] = (original.weights[name].movedim(0, -1) * kept).movedim(-1, 0)
        model = original.replace(weights=self.vectors.update(original.weights, pruned))
        return self.recover(grid, model, self.options.recovery_rounds)


def tf_idf(means: Tensor) -> Tensor:
    """Return how much each channel of a layer tells each class, given (classes, channels) means."""
    frequency = means / means.sum(dim=1, keepdim=True).clamp(min=1e-12)
    responding = (means >= means.mean(dim=0)).sum(dim=0)
    return frequency * torch.log(len(means) / (1 + responding))
