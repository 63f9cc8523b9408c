"""The compose demo in real containers, with each of them killed or restarted on the way."""

import json
import subprocess
import time
import uuid

import pytest
from support.docker import docker_engine
from support.runs import ROOT, wait_for

import fu_flower

pytestmark = pytest.mark.slow

SITES = ["site-1", "site-2", "site-3"]
IN_TRAINING = {"front": "kill", "site-1": "kill", "superlink": "kill", "site-2": "restart"}
IN_TRAINING |= {"fu": "kill", "site-3": "restart"}
IN_A_REQUEST = {"front": "restart", "site-1": "restart", "site-2": "kill", "superlink": "restart"}
IN_A_REQUEST |= {"site-3": "kill", "fu": "restart"}
SIMULATION = """
import json, pathlib, fu_flower as fu
rows = ["path,label,person,site"]
for table in sorted(pathlib.Path("/srv/fu").glob("site-*/people.csv")):
    lines = table.read_text().splitlines()[1:]
    rows += [f"{table.parent}/{line},{table.parent.name}" for line in lines]
pathlib.Path("/tmp/all.csv").write_text("\\n".join(rows))
values = {"data.source": "/tmp/all.csv", "data.partition": "natural", "runtime": "inline"}
values |= {"data.columns": "group:person,client:site", "train.epochs": 4}
values |= {"train.augment": "shift:0.06,rotate:10", "train.prepare-for": "zerofu"}
run = fu.train("/tmp/run", values)
fu.add_ticket(run, "REQ-1", "site-1")
fu.add_ticket(run, "REQ-2", groups="chalk-7")
fu.erase(run, "/tmp/certificates")
print(json.dumps(fu.status(run)))
"""


class Project:
    """docker/compose.yaml under a name of its own, so that a user's demo is not touched."""

    def __init__(self, engine):
        self.engine, self.name = engine, f"fu-test-{uuid.uuid4().hex[:8]}"

    def __enter__(self):
        return self

    def __exit__(self, *error):
        print(self.compose("logs", "--tail=150", check=False).stdout)
        self.compose("down", "--volumes", "--timeout=1")

    def compose(self, *arguments, check=True):
        command = [*self.engine.compose, "--project-name", self.name, *arguments]
        return self.engine.run(*command, cwd=ROOT / "docker", check=check)

    def inside(self, service, *command):
        return self.engine.run("docker", "exec", f"{self.name}-{service}-1", *command, check=False)

    def state(self, service):
        inspected = self.engine.run("docker", "inspect", f"{self.name}-{service}-1").stdout
        return json.loads(inspected)[0]["State"]

    def fu(self, *arguments):
        return self.compose("run", "--rm", "--no-deps", "-T", "fu", "fu", *arguments).stdout

    def is_healthy(self, service):
        return self.state(service)["Health"]["Status"] == "healthy"

    def has_ended(self):
        return self.state("fu")["Status"] == "exited"

    def rounds(self, text):
        """Return how many rounds with `text` in their line are logged, or 0 during a restart."""
        counted = self.inside("superlink", "grep", "-c", text, "results/run/metrics.jsonl")
        return int(counted.stdout) if counted.returncode == 0 else 0

    def disturb(self, faults, text):
        """Make each fault once another round with `text` is done."""
        done = 0
        for service, fault in faults.items():
            deadline = time.monotonic() + 1200
            while (rounds := self.rounds(text)) <= done:
                assert not self.has_ended()
                assert time.monotonic() < deadline
                time.sleep(1)
            assert rounds < 20, "the stage is over, so the fault would test nothing"
            before = self.state(service)["StartedAt"]
            if fault == "kill":  # From inside, since `docker kill` turns the restart policy off.
                self.inside(service, "sh", "-c", "kill -9 -1")
            else:
                self.engine.run("docker", "restart", f"{self.name}-{service}-1")
            wait_for(
                lambda restarted=service, then=before: self.state(restarted)["StartedAt"] != then
            )
            done = max(rounds, self.rounds(text))


@pytest.fixture(scope="module")
def engine():
    with docker_engine() as engine:
        with Project(engine) as project:
            project.compose("build")
        yield engine


@pytest.fixture(scope="module")
def demo(engine):
    with Project(engine) as project:
        project.compose("up", "--detach")
        project.disturb(IN_TRAINING, '"stage": "train"')
        project.disturb(IN_A_REQUEST, '"folder": "requests/1/retrain')
        while not project.has_ended():
            time.sleep(2)
        assert project.state("fu")["ExitCode"] == 0
        yield project


@pytest.fixture(scope="module")
def results(demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    demo.compose("cp", "fu:/srv/fu/results", folder)
    return folder / "results"


def test_the_model_learns(results):
    assert json.loads((results / "evaluation.json").read_text())["general_accuracy"] >= 0.9


def test_each_ticket_ends_with_a_certificate_that_every_site_has_signed(results):
    for ticket in ("REQ-1", "REQ-2"):
        signed = results / "certificates" / ticket
        facts = fu_flower.verify(f"{signed}.json", key=f"{signed}.pub", model=results / "model")[
            "certificate"
        ]
        assert (facts["verdict"], len(facts["purge"]["confirmations"])) == ("forgotten", 3)
        assert facts["purge"]["database_scrubbed"]


def test_zerofu_is_shown_on_a_leaver_whom_the_audit_catches(results):
    rows = json.loads((results / "comparison.json").read_text())["rows"]
    assert (rows[0]["verdict"], rows[-1]["method"]) == ("not-forgotten", "zerofu")
    assert (results / "report.html").is_file()


def test_no_sites_private_key_is_on_the_server_and_every_update_was_masked(demo):
    found = demo.inside("superlink", "grep", "-rl", "PRIVATE KEY", "federation").stdout.split()
    assert {path.rpartition("/")[2] for path in found} == {
        "ca.key",
        "server.key",
        "certificates.key",
    }
    lines = demo.inside("site-2", "cat", "site-2/state/sent.jsonl").stdout.splitlines()
    assert not any("share-updates" in json.loads(line)["disclosed"] for line in lines)


def test_after_all_the_faults_the_weights_are_those_of_a_simulation(demo, results):
    requests = fu_flower.status(results / "run")["requests"]
    volumes = [f"--volume={demo.name}_{site}:/srv/fu/{site}:ro" for site in SITES]
    command = ["docker", "run", "--rm", "--network=none", *volumes, "fu-flower:cpu", "python"]
    twin = json.loads(demo.engine.run(*command, "-c", SIMULATION).stdout)["requests"]
    for key in ("hash_before", "hash_after"):
        assert [request[key] for request in requests] == [request[key] for request in twin]


def test_the_operator_sees_the_sites_and_a_site_checks_itself(demo):
    wait_for(lambda: all(map(demo.is_healthy, SITES)))
    sites = json.loads(demo.fu("status", "results/run", "--json"))["sites"]
    assert [(site["online"], site["version"]) for site in sites[1:]] == [
        (True, fu_flower.__version__)
    ] * 2
    checked = demo.inside("site-2", "fu", "deploy", "check", "site-2", "--json")
    assert {finding["passed"] for finding in json.loads(checked.stdout)} == {True}


def test_a_site_cannot_reach_the_superlink_but_through_the_front(demo):
    address = demo.inside("superlink", "hostname", "-i").stdout.strip()
    direct = ["curl", "-ksm3", "--noproxy", "*", f"https://{address}:8444/health"]
    assert demo.inside("front", *direct).returncode == 0
    assert demo.inside("site-2", *direct).returncode != 0


def test_no_part_is_healthy_while_the_superlink_is_down(demo):
    demo.compose("stop", "superlink")
    wait_for(lambda: not any(map(demo.is_healthy, ["front", *SITES])))
    demo.compose("start", "superlink")
    wait_for(lambda: all(map(demo.is_healthy, ["superlink", "front", *SITES])))
    demo.compose("stop")


def test_a_change_of_code_keeps_the_layers_of_dependencies(engine, tmp_path):
    names = [line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line[0] == "!"]
    names += [".dockerignore", "docker/Dockerfile", "docker/compose.yaml"]
    subprocess.run(["cp", "-RP", "--parents", *names, tmp_path], cwd=ROOT, check=True)
    for name in ("fu_flower/api.py", "pyproject.toml"):
        with (tmp_path / name).open("a") as file:
            file.write("# A change.\n")
    (tmp_path / "tag.yaml").write_text("services: {setup: {image: 'fu-flower:changed'}}")
    files = ["-f", "compose.yaml", "-f", "../tag.yaml"]
    engine.run(*engine.compose, *files, "build", cwd=tmp_path / "docker")
    images = engine.run("docker", "image", "inspect", "fu-flower:cpu", "fu-flower:changed")
    engine.run("docker", "image", "rm", "fu-flower:changed")
    before, after = (image["RootFS"]["Layers"] for image in json.loads(images.stdout))
    copies_of_code_and_install = 6
    assert before != after
    assert before[:-copies_of_code_and_install] == after[:-copies_of_code_and_install]


def test_the_volumes_of_the_release_are_upgraded_and_keep_their_run(engine, tmp_path):
    archive = subprocess.check_output(["git", "archive", "fda0565"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive, check=True)
    tmp_path.chmod(0o755)
    old = {"volumes": [f"{tmp_path}:/release:ro"], "environment": {"PYTHONPATH": "/release"}}
    services = dict.fromkeys(["setup", "superlink", "fu", *SITES], old)
    services["setup"] = old | {"pull_policy": "never"}
    services["register"] = old
    brief = "train.rounds=1 train.epochs=1 zerofu.rounds=1 zerofu.steps=1"
    services["fu"] = old | {"environment": old["environment"] | {"FU_SETTINGS": brief}}
    (tmp_path / "old.yaml").write_text(json.dumps({"services": services}))
    with Project(engine) as project:
        files = ["-f", tmp_path / "docker" / "compose.yaml", "-f", tmp_path / "old.yaml"]
        project.compose(*files, "up", "--detach", "--no-build")
        project.compose(*files, "wait", "fu")
        project.compose(*files, "down")

        project.compose("up", "--detach")
        wait_for(project.has_ended)
        assert "from an earlier release" in project.compose("logs", "fu").stdout
        assert project.inside("superlink", "ls", "federation/server/state").stdout.split() == [
            "flwr",
            "nginx",
        ]
        project.fu("train", "train.rounds=2", "--out", "results/run")
        status = json.loads(project.fu("status", "results/run", "--json"))
    assert status["rounds"] == 2
    assert [site["online"] for site in status["sites"][1:]] == [True, True]
