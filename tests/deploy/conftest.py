import numpy as np
import pytest
from support.federation import SHARED
from support.files import some_digits, write_folders
from support.internals import train_on
from support.sites import OWN, SiteGrid

import fu_flower
from fu_flower import client_app


class Recording(SiteGrid):
    """Notes the kinds of message that each site gets."""

    def __init__(self, configs):
        super().__init__(configs)
        self.kinds = {config.get("client"): set() for config in configs}

    def push_messages(self, messages):
        for message in messages:
            site = self.configs[message.metadata.dst_node_id].get("client")
            self.kinds[site].add(message.metadata.message_type)
        return super().push_messages(messages)


@pytest.fixture
def site(tmp_path, request):
    """Write a site's data, and return its node config. It is `OWN`, or marked `default_policy`."""
    policy = (
        {} if request.node.get_closest_marker("default_policy") else OWN | {"share-styles": True}
    )

    def make(name, classes=range(10), colour=False):
        pixels, labels = some_digits(80)
        rows = np.isin(labels, classes)
        images = np.stack([pixels, pixels // 2, pixels], axis=-1) if colour else pixels
        data = write_folders(tmp_path / name / "data", images[rows], labels[rows])
        return {"client": name, "data": str(data), "state": str(tmp_path / name / "state")} | policy

    return make


@pytest.fixture
def do(tmp_path):
    """Take one step with the sites of `configs`, and return what each was sent."""

    def step(name, configs, values=None):
        given = SHARED | {"runtime": "link", "sites.patience": 0, "train.rounds": 1}
        if name != "train":
            del given["forget.method"]
        given |= values or {}
        grid, run = Recording(configs), tmp_path / "run"
        if name == "train":
            train_on(grid, run, given)
        else:
            getattr(fu_flower, name)(run, settings=given, grid=grid)
        return grid.kinds

    yield step
    client_app.release()


@pytest.fixture
def evaluate(tmp_path):
    """Return the evaluation of the run that `do` made, on the sites of `configs`."""
    values = {"sites.patience": 0}
    return lambda configs: fu_flower.evaluate(
        tmp_path / "run", None, values, grid=Recording(configs)
    )
