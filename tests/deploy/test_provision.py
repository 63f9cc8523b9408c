"""The files that `fu deploy` writes."""

import os
import stat
import subprocess
import tomllib

import pytest
from cryptography import x509
from support.runs import contents

from fu_flower import Run
from fu_flower.clients.policy import Policy
from fu_flower.deploy.enrolments import Enrolments
from fu_flower.deploy.federation import Federation
from fu_flower.runtime.supervisor import free_port


@pytest.fixture
def folder(fu, tmp_path):
    path = tmp_path / "our $federation's"
    assert fu("deploy", "init", path, "--host", "fl.example.org", "--host", "192.0.2.7")[0] == 0
    return path


def certificate(path):
    return x509.load_pem_x509_certificate(path.read_bytes())


def names(folder):
    extensions = certificate(folder / "server" / "server.crt").extensions
    alternatives = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return [str(name.value) for name in alternatives]


def assert_trusted_by_the_sites(folder):
    server = certificate(folder / "server" / "server.crt")
    for site in Enrolments.of(Federation.open(folder)).sites:
        server.verify_directly_issued_by(certificate(folder / "sites" / site / "ca.crt"))


def changed(folder, before):
    after = contents(folder)
    return {
        path.relative_to(folder).as_posix() for path in after if after[path] != before.get(path)
    }


def test_private_keys_are_for_their_owner_alone_whatever_the_umask(fu, tmp_path):
    umask = os.umask(0)
    try:
        assert fu("deploy", "init", tmp_path)[0] == 0
    finally:
        os.umask(umask)
    keys = [path for path in contents(tmp_path) if b"PRIVATE KEY" in path.read_bytes()]
    assert sorted(key.name for key in keys) == ["ca.key", "server.key"]
    keys += [*tmp_path.rglob("invitation"), *tmp_path.rglob("*.token"), *tmp_path.rglob("*.yaml")]
    assert {stat.S_IMODE(key.stat().st_mode) for key in keys} == {0o600}
    assert len({key.read_bytes() for key in keys}) == len(keys)


def test_a_sites_folder_stands_alone(folder):
    site = folder / "sites" / "site-2"
    assert tomllib.loads((site / "node.toml").read_text()) == {
        "client": "site-2",
        "data": "./data",
        "state": "./state",
        "device": "auto",
        "secure-sums": True,
        "modules": "",
        "share-updates": False,
        "share-figures": False,
        "share-label-counts": "total",
        "share-scores": False,
        "share-moments": False,
        "share-ridge": "total",
        "share-scales": "total",
        "share-styles": False,
    }
    assert Policy.of_site(tomllib.loads((site / "node.toml").read_text())) == Policy.of_site({})
    assert "fl.example.org:8443" in (site / "start").read_text()
    assert not any(folder.name.encode() in path.read_bytes() for path in contents(site))
    assert names(folder) == ["fl.example.org", "192.0.2.7", "localhost", "127.0.0.1"]
    assert_trusted_by_the_sites(folder)


def test_the_connection_is_found_whatever_the_folder_is_called(folder):
    script = ["sh", "-c", '. "$1"; cat "$FLWR_HOME/config.toml"', "sh", folder / "connection/env"]
    link = tomllib.loads(subprocess.check_output(script, text=True))["superlink"]["federation"]
    assert link == {"address": "127.0.0.1:8444", "root-certificates": f"{folder}/server/ca.crt"}


def test_adding_a_site_changes_no_other_sites_file(fu, folder):
    before, name = contents(folder), 'St. "Mary" $HOME'
    assert fu("deploy", "add-site", folder, "--site", name)[0] == 0
    assert all(name in path for path in changed(folder, before) - {"server/sites.json"})
    assert tomllib.loads((folder / "sites" / name / "node.toml").read_text())["client"] == name
    assert_trusted_by_the_sites(folder)


def test_renewing_leaves_the_sites_as_they_are(fu, folder):
    before = contents(folder)
    assert fu("deploy", "renew", folder)[0] == 0
    assert changed(folder, before) == {"server/server.crt", "server/server.key"}
    assert_trusted_by_the_sites(folder)


def test_a_lost_authority_is_replaced_and_the_sites_keep_their_keys(fu, folder):
    (folder / "authority" / "ca.key").unlink()
    before = contents(folder)
    status, _, err = fu("deploy", "renew", folder)
    assert (status, "--authority" in err, changed(folder, before)) == (2, True, set())

    status, out, _ = fu("deploy", "renew", folder, "--authority", "--host", "new.example.org")
    assert (status, "new.example.org:8443" in out, names(folder)[0]) == (0, True, "new.example.org")
    at_a_site = {path for path in changed(folder, before) if path.startswith("sites/site-1")}
    assert at_a_site == {"sites/site-1/ca.crt", "sites/site-1/start"}
    assert_trusted_by_the_sites(folder)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--site", "only"], "two sites or more"),
        (["--site", "a", "--site", "A"], "already"),
        (["--site", "a", "--site", "../b"], "cannot be a site's id"),
        (["--site", "a", "--site", "b,c"], "cannot be a site's id"),
        (["--site", "a", "--site", ""], "cannot be a site's id"),
        (["--host", "https://fl.example.org"], "without a scheme"),
        (["--host", "0.0.0.0"], "not an address"),
        (["--port", 70000], "1 to 65535"),
        (["--port", 9000, "--link-port", 9000], "a port each"),
        (["--sample-data", *(f"--site={n}" for n in range(5))], "sample data for 4"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(fu, tmp_path, arguments, message):
    status, _, err = fu("deploy", "init", tmp_path / "new", *arguments)
    assert (status, message in err, os.listdir(tmp_path)) == (2, True, []), err


def test_keys_are_never_overwritten(fu, folder):
    before = contents(folder)
    for command, message in (
        (("init", folder), "is not empty"),
        (("init", folder / "federation.json"), "not a folder"),
        (("add-site", folder, "--site", "new", "--site", "site-1"), "already"),
        (("rekey-site", folder, "--site", "site-1", "--site", "site1"), "Did you mean 'site-1'"),
        (("remove-site", folder, "--site", "site-1", "--site", "x"), "no site 'x'"),
        (("renew", folder / "server"), "has no federation.json"),
    ):
        status, _, err = fu("deploy", *command)
        assert (status, message in err, contents(folder)) == (2, True, before), err


def test_an_unknown_superlink_is_refused_with_the_nearest_name(fu, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_HOME", str(folder / "connection"))
    status, _, err = fu("train", "runtime=federaton", "--out", tmp_path / "run")
    assert (status, "Did you mean 'federation'" in err) == (2, True), err
    assert not (tmp_path / "run").exists()


def test_a_request_holds_even_if_the_superlink_is_down(fu, trained, tmp_path, monkeypatch):
    assert fu("deploy", "init", tmp_path / "fed", "--link-port", free_port())[0] == 0
    monkeypatch.setenv("FLWR_HOME", str(tmp_path / "fed" / "connection"))
    run = Run.open(trained)
    run.record.settings["runtime"] = "federation"
    run.save()
    status, _, err = fu("forget", trained, "--client", 1)
    assert (status, "See that it runs" in err) == (1, True), err
    assert (Run.open(trained).pending.leavers, "1" in Run.open(trained).members) == (["1"], False)


def test_sites_that_an_earlier_release_gave_keys_are_invited_anew(fu, folder):
    for name in ("sites.json", "control.token"):
        (folder / "server" / name).unlink()
    (folder / "server" / "keys").mkdir()
    (folder / "server" / "keys" / "site-1.pub").write_text("the server made this")
    (config := folder / "sites" / "site-1" / "node.toml").write_text("edited")
    status, _, err = fu("deploy", "admit", folder)
    assert (status, "fu deploy renew" in err) == (2, True)

    assert "make their own keys" in fu("deploy", "renew", folder)[1]
    assert Enrolments.of(Federation.open(folder)).roster.awaited == ["site-1"]
    assert ((folder / "server" / "keys").exists(), config.read_text()) == (False, "edited")
