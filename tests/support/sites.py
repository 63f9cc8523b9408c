"""Real sites in this process, which have approved each other's keys."""

from pathlib import Path

from fu_flower import client_app
from fu_flower.clients.identity import Identity
from fu_flower.runtime.inline import InlineGrid
from fu_flower.utils.files import private_folder

OWN = {"share-updates": True, "share-figures": True, "share-label-counts": True}
"""The policy of a site that may be alone in a sum, and that takes part in ZeroFU."""


def enrolled(configs):
    """Return the node configs with an identity each. All that a test has ever made are peers."""
    sites = [config for config in configs if "state" in config and "client" in config]
    if not sites:
        return list(configs)
    state = Path(sites[0]["state"])
    folder = (state.parent.parent if state.name == "state" else state.parent) / "identities"
    for config in sites:
        Identity(private_folder(folder) / str(config["client"])).key()
    signers = {path.name: Identity(path).signer for path in folder.iterdir()}
    for name in signers:
        Identity(folder / name).approve(
            {peer: key for peer, key in signers.items() if peer != name}
        )
    return [
        {"identity": str(folder / str(config["client"]))} | config if config in sites else config
        for config in configs
    ]


class SiteGrid(InlineGrid):
    def __init__(self, configs):
        super().__init__(client_app.app, configs := enrolled(configs))
        self.configs = dict(zip(self._contexts, configs, strict=True))
