"""What a site can and cannot do through the real nginx, and how `fu` meets a real SuperLink."""

import http.client
import json
import re
import shutil
import ssl
import time
import uuid
from pathlib import Path
from types import SimpleNamespace

import flwr
import pytest
from support.federation import Deployment, needs_nginx
from support.runs import contents, pairs, wait_for

from fu_flower.deploy import check, provision
from fu_flower.deploy.keys import new_authority, new_site_key
from fu_flower.deploy.scripts import FLEET_CALLS
from fu_flower.runtime.control import stage_app
from fu_flower.runtime.supervisor import free_port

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


def findings(fu, folder, *arguments):
    status, out, _ = fu("deploy", "check", folder, "--json", *arguments)
    by_name = {finding["name"]: finding for finding in json.loads(out)}
    failed = {
        name: check_result["text"]
        for name, check_result in by_name.items()
        if check_result["passed"] is False
    }
    assert status == bool(failed)
    return failed


def test_the_check_passes_a_good_site_and_leaves_it_as_it_was(deployment, fu):
    before = contents(site := deployment.federation.site("chalk"))
    assert findings(fu, site) == {}
    assert contents(site) == before
    assert (
        '"online"'
        not in deployment.run("server", "flwr", "supernode", "list", "--format=json").stdout
    )


def test_the_check_names_each_fault_and_its_remedy(deployment, fu, tmp_path, monkeypatch):
    def failed(name, file=None, text="", *arguments):
        folder = shutil.copytree(deployment.federation.site("chalk"), tmp_path / uuid.uuid4().hex)
        if file:
            (folder / file).write_text(text)
        failures = findings(fu, folder, *arguments)
        assert list(failures) == [name]
        return failures[name]

    assert "front runs" in failed("address", None, "", f"--superlink=127.0.0.1:{free_port()}")
    assert "server's ca.crt" in failed("certificate", "ca.crt", new_authority().certificate_text)
    assert "server's ca.crt" in failed("certificate", "ca.crt", "")
    assert "register-sites" in failed("key", "site.key", new_site_key()[0])
    assert "damaged" in failed("key", "site.key", "no key")
    config = 'client = "chalk"\nstate = "s"\ndata = "elsewhere"\n'
    assert "elsewhere" in failed("data", "node.toml", config)
    assert "share-scores" in failed("policy", "node.toml", config + "share-score = true")
    with monkeypatch.context() as patch:
        patch.setattr(check, "__version__", "9.9")
        assert "Install the same" in failed("version")
    for shift, side in ((8, "ahead of"), (-310, "behind")):
        monkeypatch.setattr(check, "time", SimpleNamespace(time=lambda s=shift: time.time() + s))
        assert f"s {side} the server's" in failed("clock")
    assert fu("deploy", "check", tmp_path)[0] == 2


def test_a_database_in_use_is_not_scrubbed(deployment, fu, trained):
    status, _, err = fu("purge", trained, "--yes", "--database", deployment.database)
    assert (status, "Stop the SuperLink first" in err) == (2, True)
