"""What a site can and cannot do through the real nginx, and how `fu` meets a real SuperLink."""

import http.client
import json
import re
import shutil
import ssl
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import flwr
import httpx
import psutil
import pytest
from support.federation import Deployment, needs_nginx
from support.runs import contents, pairs, wait_for

from fu_flower.deploy import check
from fu_flower.deploy.keys import new_authority, new_site_key, public_text
from fu_flower.deploy.scripts import FLEET_CALLS
from fu_flower.deploy.site import SiteFolder
from fu_flower.runtime.control import stage_app
from fu_flower.runtime.supervisor import free_port

pytestmark = needs_nginx


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("front"), ["brick", "chalk"]) as deployment:
        deployment.start_server()
        yield deployment


def post(deployment, port, path, headers=None):
    trusted = ssl.create_default_context(cafile=deployment.federation.site("brick") / "ca.crt")
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=trusted)
    try:
        connection.request(
            "POST", path, b"", {"Content-Type": "application/protobuf"} | (headers or {})
        )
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


def test_another_user_of_the_machine_can_make_no_call(deployment):
    federation = deployment.federation
    token = {"Authorization": f"Bearer {federation.control_token()}"}
    trusted = SiteFolder.open(federation.site("brick")).trust()
    url = f"https://{federation.link_address}/openapi.json"
    paths = httpx.get(url, headers=token, verify=trusted).json()["paths"].keys() - {"/health"}
    assert {"/v1/control/start-run", "/v1/runtime/acquire-task"} < paths
    for path in paths:
        for headers in ({}, {"Authorization": "Bearer guess"}):
            assert post(deployment, federation.link_port, path, headers) in (401, 403), path
    assert post(deployment, federation.link_port, "/v1/control/list-runs", token) == 200


def test_a_site_can_neither_submit_a_run_nor_register_a_node(deployment, tmp_path):
    federation = deployment.federation
    config = (federation.connection / "config.toml").read_text()
    (tmp_path / "config.toml").write_text(
        config.replace(f":{federation.link_port}", f":{federation.port}")
    )
    key = tmp_path / "key.pub"
    key.write_text(public_text(SiteFolder.open(federation.site("brick")).node_key()))
    for command in (("run", stage_app(tmp_path, {})), ("supernode", "register", key)):
        as_site = {"FLWR_HOME": str(tmp_path)}
        ended = deployment.run("brick", "flwr", *command, "federation", env=as_site)
        assert (ended.returncode, "403" in ended.stdout + ended.stderr) == (1, True), ended


def test_the_front_limits_the_size_and_the_rate_of_calls(deployment):
    port = deployment.federation.port
    assert post(deployment, port, "/v1/fleet/push-object", {"Content-Length": str(2**30)}) == 413
    assert post(deployment, port, "/enrol", {"Content-Length": "5000"}) == 413
    with ThreadPoolExecutor(50) as pool:
        assert set(pool.map(lambda _: post(deployment, port, "/enrol"), range(300))) == {400, 503}


def test_a_site_is_added_rekeyed_and_removed(deployment, fu, tmp_path):
    path, name = deployment.federation.path, "-São Paulo"
    folder, option = deployment.federation.site(name), f"--site={name}"
    assert fu("deploy", "add-site", path, option)[0] == 0
    assert not any(b"PRIVATE KEY" in file.read_bytes() for file in contents(folder))
    thief = shutil.copytree(folder, tmp_path / "thief")
    assert "fu deploy enrol" in deployment.launch_site(name).finish()[1]

    deployment.enrol(name)
    status, _, err = fu("deploy", "enrol", thief, "--yes")
    assert (status, "used with other keys" in err) == (2, True)
    brick = SiteFolder.open(deployment.federation.site("brick"))
    status, out, _ = fu("deploy", "enrol", brick.path, "--fingerprint", "0000")
    assert (status, f"{name} (new)" in out, name in brick.identity.peers()) == (2, True, False)
    shown = re.search("roster has the fingerprint (.*)\\.", fu("deploy", "admit", path)[1])[1]
    assert fu("deploy", "enrol", brick.path, "--fingerprint", shown)[0] == 0
    deployment.start_sites(name)
    process = psutil.Process(deployment.parts[name].process.pid)
    assert psutil.CONN_LISTEN not in {c.status for c in process.net_connections()}

    old = (folder / "site.key").read_bytes(), brick.identity.peers()[name]
    assert fu("deploy", "rekey-site", path, option)[0] == 0
    wait_for(lambda: not deployment.parts[name].is_running())
    assert deployment.parts[name].says("does not let this site in")
    deployment.enrol(name)
    assert f"{name} (new keys)" in fu("deploy", "enrol", brick.path, "--yes")[1]
    assert {(folder / "site.key").read_bytes(), brick.identity.peers()[name]}.isdisjoint(old)

    assert fu("deploy", "remove-site", path, option)[0] == 0
    assert "admit it" in findings(fu, folder)["key"]
    assert f"{name} (removed)" in fu("deploy", "enrol", brick.path, "--yes")[1]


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
    nodes = json.loads(
        deployment.run("server", "flwr", "supernode", "list", "--format=json").stdout
    )
    assert {node["status"] for node in nodes["nodes"]} == {"registered"}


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
    assert "admit it" in failed("key", "site.key", new_site_key())
    assert "fu deploy enrol" in failed("masks", "identity/peers.json", "")
    script = (deployment.federation.site("chalk") / "start").read_text()
    for flowers in ("flower-supernode", "fu-supernode --isolation subprocess"):
        assert "does not bind" in failed(
            "policy", "start", script.replace("exec fu-supernode", f"exec {flowers}")
        )
    assert "damaged" in failed("key", "site.key", "no key")
    config = 'client = "chalk"\nstate = "s"\ndata = "elsewhere"\n'
    assert "elsewhere" in failed("data", "node.toml", config)
    assert "does not bind" in failed(
        "policy", "node.toml", config.replace("elsewhere", "data") + 'modules = "*"'
    )
    assert "share-scores" in failed("policy", "node.toml", config + "share-score = true")
    with monkeypatch.context() as patch:
        patch.setattr(check, "__version__", "9.9")
        assert "Install the same" in failed("version")
    for shift, side in ((8, "ahead of"), (-310, "behind")):
        monkeypatch.setattr(check, "time", SimpleNamespace(time=lambda s=shift: time.time() + s))
        assert f"s {side} the server's" in failed("clock")
    assert fu("deploy", "check", tmp_path)[0] == 2
