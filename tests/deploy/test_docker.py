"""The files in docker/, without an engine. tests/containers runs them."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import PurePosixPath

import pytest
from support.federation import with_scripts
from support.runs import ROOT

DOCKERFILE = (ROOT / "docker" / "Dockerfile").read_text()
WORKDIR = re.findall(r"^WORKDIR (\S+)", DOCKERFILE, re.MULTILINE)[-1]
SITES = ["site-1", "site-2", "site-3"]

needs_compose = pytest.mark.skipif(
    not shutil.which("docker-compose"), reason="docker-compose is not installed"
)


def services(*overlays, **variables):
    """Return the services as the real docker-compose reads them."""
    files = [f"--file={name}" for name in ("compose.yaml", *overlays)]
    ended = subprocess.run(
        ["docker-compose", *files, "config", "--format=json"],
        cwd=ROOT / "docker",
        env=with_scripts() | variables,
        capture_output=True,
        text=True,
    )
    assert (ended.returncode, ended.stderr) == (0, "")
    return json.loads(ended.stdout.replace("$$", "$"))["services"]


def volumes_of(service):
    return {
        str(PurePosixPath(volume["target"]).relative_to(WORKDIR)): volume["source"]
        for volume in service["volumes"]
    }


def test_what_the_dockerfile_copies_builds_the_whole_package(tmp_path):
    allowed = re.findall(r"^!(\S+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    copies = re.findall(r"^COPY (?!--from)(.+) \S+$", DOCKERFILE, re.MULTILINE)
    sources = {name for line in copies for name in line.split()}
    assert sources == set(allowed)
    subprocess.run(["cp", "-RP", *sources, tmp_path], cwd=ROOT, check=True)
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t=wheel"], cwd=tmp_path, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        packed = set(wheel.namelist())
    assert {"fu_flower/strategies/zerofu.py", "fu_flower/clients/zerofu.py"} <= packed


@needs_compose
def test_daemons_restart_and_a_site_has_only_its_own_folder():
    composed = services()
    daemons = {
        name for name, service in composed.items() if service.get("restart") == "unless-stopped"
    }
    assert daemons == {name for name in composed if "healthcheck" in composed[name]}
    assert daemons == {"front", "superlink", *SITES}
    for site in SITES:
        assert (volumes_of(composed[site]), list(composed[site]["networks"])) == (
            {site: site},
            ["default"],
        )
    assert list(composed["superlink"]["networks"]) == ["control"]
    owned = re.search(r"mkdir (federation.+) \\", DOCKERFILE)[1].split()
    assert {path for service in composed.values() for path in volumes_of(service)} == set(owned)
    assert not any("ports" in service or "user" in service for service in composed.values())
    assert re.findall(r"^USER (\S+)", DOCKERFILE, re.MULTILINE) == ["10001"]


@needs_compose
def test_the_gpu_overlay_builds_for_cuda_and_gives_a_gpu_to_all_that_train():
    composed = services("compose.gpu.yaml")
    assert {service["image"] for service in composed.values()} == {"fu-flower:cuda"}
    assert composed["setup"]["build"]["args"]["FLAVOUR"] == "cuda"
    assert {name for name in composed if "nvidia" in str(composed[name])} == {"superlink", *SITES}
