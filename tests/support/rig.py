"""A deployment whose sites can be watched, held up and made to fail."""

import shutil

import fu_flower
from fu_flower import Run
from fu_flower.deploy.federation import LINK_NAME
from support.faulty import FAULTS, HELD, SEEN
from support.federation import Deployment
from support.runs import wait_for
from support.sites import OWN


class Rig(Deployment):
    def __init__(self, folder, sites):
        super().__init__(folder, sites, policy=OWN | {"modules": "support"})

    def new_run(self, folder, rounds):
        """Return a run of these sites and its inline twin. Both were trained inline, for speed."""
        values = {"runtime": "inline", "model.name": "support.faulty:Watched"}
        twin = fu_flower.train(
            folder / "twin", self.twin_settings | values | {"train.rounds": rounds}
        )
        run = Run.open(shutil.copytree(twin.path, folder / "run"))
        run.record.settings["runtime"] = LINK_NAME
        run.save()
        for site in self.sites:
            self.plan(site, "")
            (self.federation.site(site) / HELD).unlink(missing_ok=True)
            shutil.rmtree(self.federation.site(site) / SEEN, ignore_errors=True)
            (self.federation.site(site) / SEEN).mkdir()
        self.start_sites()
        return run.path, twin.path

    def plan(self, site, faults):
        """Say what `site` does in its next rounds: none, hold, nan or shape."""
        (self.federation.site(site) / FAULTS).write_text(faults)

    def wait_until_held(self, site):
        command, held = self.parts["fu"], self.federation.site(site) / HELD
        wait_for(lambda: held.exists() or not command.is_running(), seconds=600)
        assert held.exists(), command.log.read_text()

    def release(self, site):
        (self.federation.site(site) / HELD).unlink()

    def seen_by(self, site):
        return {mark.name for mark in (self.federation.site(site) / SEEN).iterdir()}
