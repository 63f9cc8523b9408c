"""With a full quorum, a site that drops out is waited for."""

import pytest
from flwr.app import Error, Message
from support.federation import SHARED
from support.internals import train_on
from support.runs import model_hash
from support.sites import SiteGrid

from fu_flower import RunFailed
from fu_flower.federation.transport import NODE_UNAVAILABLE


class Dropping(SiteGrid):
    """Loses its last site's first `drops` rounds, and omits it from one list after each reply."""

    def __init__(self, configs, drops):
        super().__init__(configs)
        self.node, self.drops, self.is_hidden = super().get_node_ids()[-1], drops, False

    def get_node_ids(self):
        is_hidden, self.is_hidden = self.is_hidden, False
        return [node for node in super().get_node_ids() if not (is_hidden and node == self.node)]

    def _deliver(self, message):
        sent, metadata = super()._deliver(message), message.metadata
        if (metadata.dst_node_id, metadata.message_type) == (
            self.node,
            "train.round",
        ) and self.drops >= 0:
            if self.drops:
                self._replies[sent] = Message(Error(NODE_UNAVAILABLE, "gone"), reply_to=message)
            self.is_hidden, self.drops = not self.drops, self.drops - 1
        return sent


def test_it_gets_its_message_once_more_and_the_weights_are_the_same(site, tmp_path):
    sites = [site("north"), site("south")]

    def train(name, drops):
        values = SHARED | {"runtime": "link", "train.quorum": 1, "forget.method": "retrain"}
        return model_hash(train_on(Dropping(sites, drops), tmp_path / name, values))

    assert train("dropped", 1) == train("unbroken", -1)
    with pytest.raises(RunFailed, match="south: gone"):
        train("twice", 2)
