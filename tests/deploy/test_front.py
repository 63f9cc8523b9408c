"""What a site can and cannot do through the real nginx, and how `fu` meets a real SuperLink."""

import http.client
import re
import ssl
from pathlib import Path

import flwr
import pytest
from support.federation import Deployment, needs_nginx
from support.runs import pairs, wait_for

from fu_flower.deploy import provision
from fu_flower.deploy.front import FLEET_CALLS
from fu_flower.runtime.staging import stage_app

pytestmark = needs_nginx


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("front"), ["brick", "chalk"]) as deployment:
        deployment.start_server()
        yield deployment


def post(deployment, port, path):
    trusted = ssl.create_default_context(cafile=deployment.federation.site("brick") / "ca.crt")
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=trusted)
    try:
        connection.request("POST", path, b"", {"Content-Type": "application/protobuf"})
        return connection.getresponse().status
    finally:
        connection.close()


def test_the_front_passes_all_that_a_supernode_calls_but_registration():
    client = Path(flwr.__path__[0], "supernode", "fleet_http_client.py").read_text()
    calls = set(re.findall(r'"/v1/fleet/([a-z-]+)"', client))
    assert calls == {*FLEET_CALLS, "register-node", "unregister-node"}


@pytest.mark.parametrize(
    "path",
    [
        "/v1/control/start-run",
        "/v1/control/list-runs",
        "/v1/runtime/pull-task-input",
        "/v1/fleet/register-node",
        "/v1/fleet/pull-messages/../../control/list-runs",
        "/v1/fleet/%2e%2e/control/list-runs",
    ],
)
def test_other_paths_are_refused(deployment, path):
    assert post(deployment, deployment.federation.port, path) == 403


def test_the_superlink_itself_has_no_login_and_checks_only_the_fleet(deployment):
    federation = deployment.federation
    assert post(deployment, federation.link_port, "/v1/control/list-runs") == 200
    assert post(deployment, federation.port, "/v1/fleet/pull-messages") == 401


def test_a_site_can_neither_submit_a_run_nor_register_a_node(deployment, tmp_path):
    federation = deployment.federation
    config = (federation.connection / "config.toml").read_text()
    (tmp_path / "config.toml").write_text(
        config.replace(f":{federation.link_port}", f":{federation.port}")
    )
    key = federation.server / "keys" / "brick.pub"
    for command in (("run", stage_app(tmp_path, {})), ("supernode", "register", key)):
        as_site = {"FLWR_HOME": str(tmp_path)}
        ended = deployment.run("brick", "flwr", *command, "federation", env=as_site)
        assert (ended.returncode, "403" in ended.stdout + ended.stderr) == (1, True), ended


def test_a_site_is_let_in_only_while_its_key_is_registered(deployment):
    provision.add_sites(deployment.federation, ["-São Paulo"])
    site = deployment.launch_site("-São Paulo")
    wait_for(lambda: not site.is_running())
    assert site.says("Failed to initialize the connection")
    assert not site.says("SuperNode ID")

    registered = deployment.run("server", deployment.federation.server / "register-sites").stdout
    assert {"-São Paulo: registered", "brick: known already"} <= set(registered.splitlines())
    deployment.start_sites("-São Paulo")

    node = (deployment.federation.server / "keys" / "-São Paulo.node").read_text()
    site = deployment.parts["-São Paulo"]
    assert site.says(f"SuperNode ID: {node}")
    assert deployment.run("server", "flwr", "supernode", "unregister", node).returncode == 0
    wait_for(lambda: not site.is_running())


@pytest.mark.slow
def test_a_run_that_fails_exits_1_with_its_cause(deployment, tmp_path):
    settings = pairs(deployment.settings | {"sites.expected": 3, "sites.patience": 0})
    _, err = deployment.fu("train", *settings, "--out", tmp_path, status=1)
    assert "of 3 sites connected" in err
    assert not list(tmp_path.glob("logs/job*"))


def test_a_database_in_use_is_not_scrubbed(deployment, fu, trained):
    status, _, err = fu("purge", trained, "--yes", "--database", deployment.database)
    assert (status, "Stop the SuperLink first" in err) == (2, True)
