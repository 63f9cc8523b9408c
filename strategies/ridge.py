"""Exact forgetting in closed form. `training.closed_form` solves, and `clients.ridge` sums."""

from flwr.serverapp import Grid

from fu_flower.clients import ridge
from fu_flower.federation.disclosures import Disclosure
from fu_flower.models.architecture import Architecture
from fu_flower.models.extension import is_personalised
from fu_flower.models.scaling import lacks_scaling
from fu_flower.ridge.choice import check_width, closed_form
from fu_flower.ridge.options import RidgeOptions
from fu_flower.settings import Settings
from fu_flower.store.model import Model
from fu_flower.strategies.method import EVERY_SCOPE, Method, Need
from fu_flower.strategies.training.closed_form import features_hash
from fu_flower.utils.progress import log


class Ridge(Method):
    """Solve for a linear head on fixed features, from sums over the retained data."""

    name = "ridge"
    needs = frozenset({Need.RETAINED_DATA})
    scopes = EVERY_SCOPE
    starts_afresh = True
    citation = (
        "Fanì et al., Accelerating Heterogeneous Federated Learning with Closed-form Classifiers, "
        "ICML 2024"
    )
    discloses = (
        "To the server, in a request and in closed-form training: the total of the clients' "
        "products of features and labels. It gives **the label counts and each class's mean "
        "features**. The server does not store it."
    )
    disclosures = frozenset({Disclosure.RIDGE})
    options: RidgeOptions

    @classmethod
    def check(cls, settings: Settings) -> None:
        check_width(cls.options_in(settings).width or 0)

    def after_training(self, grid: Grid) -> None:
        """Have the members keep their features, so that a first request need not wait for that."""
        if self.settings.is_closed_form:
            return
        if lacks_scaling((blank := self.fresh(self._network())).weights):
            return
        config = {"network": features_hash(blank)}
        outcome = self.query(grid, ridge.prepare, self.context.members, blank, 0, lambda _: config)
        if outcome.failures:
            log.warning("A first request with ridge will be slower for %s.", outcome.explain())

    def forget(self, grid: Grid, original: Model) -> Model:
        return self.train_original(grid, self._network(), 1)

    def _network(self) -> Architecture:
        """Return the run's own network if that is closed-form, and else the one for its data."""
        own = self.context.run.record.architecture
        return own if own.features else closed_form(own, self.settings, is_personalised(own))
