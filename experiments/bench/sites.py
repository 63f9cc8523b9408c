"""The compose demo's rounds on three real SuperNodes, and what masks cost a larger federation."""

import os
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import tomli_w
import torch
from baseline import RELEASE, checked_out
from rivals import hand_over, plain_app
from study import print_table
from timing import Timing, ratios, spread, through_fu, timed
from torchvision.models import resnet18

import fu_flower
from fu_flower.federation.masks import Cohort, MaskKey, public_key, simulated_key
from fu_flower.runtime.environment import quiet_environment
from fu_flower.runtime.supervisor import free_port

WORK: dict[str, object] = {"train.rounds": 12, "train.epochs": 4, "forget.method": "retrain"}
AT_SITES = {"runtime": "federation", "sites.expected": 3}
AUGMENT = {"train.augment": "shift:0.06,rotate:10"}
"""Only fu-flower does this part of the demo's work. Plain Flower cannot."""
FU = [sys.executable, "-P", "-m", "fu_flower"]


def sites(values: dict[str, object], folder: Path) -> None:
    """Time each contender on a federation of its own, with the same data, one after the other."""
    values, quiet, pool = dict(values), quiet_environment(), folder / "pool"
    commit, has_plain = values.pop("baseline", RELEASE), values.pop("against", "plain") == "plain"
    subprocess.run(
        [*FU, "deploy", "init", folder / "samples", "--sample-data"], capture_output=True
    )
    for site in (folder / "samples" / "sites").iterdir():
        shutil.copytree(site / "data", pool / site.name)

    def trained(name: str, environment: dict[str, str], policy: dict[str, object]) -> Timing:
        with federation(folder / name, pool, environment, policy) as connected:
            return through_fu(WORK | values | AT_SITES | AUGMENT, folder / f"{name}-run", connected)

    timings = {
        "fu-flower": (ours := trained("masked", quiet, {})),
        "without masks": trained("unmasked", quiet, {"secure-sums": False}),
        str(commit): trained("earlier", quiet | checked_out(commit, folder), {}),
    }
    if has_plain:
        pooled = {"runtime": "inline", "data.source": pool, "data.partition": "domain"}
        twin = fu_flower.train(folder / "twin", WORK | values | pooled, progress=False)
        app = plain_app(hand_over(twin, folder), folder)
        with federation(folder / "plain", pool, quiet, {}, is_flowers=True) as connected:
            command = ["flwr", "run", app, "federation", "--stream"]
            timings["plain Flower"] = timed(command, folder, connected)
    print_table(
        ["Through", "Seconds a round", "Ratio", "To round 1's end"],
        (
            [
                name,
                spread(t.rounds),
                spread(ratios(t, ours)) * (t is not ours),
                f"{t.start_up:.0f} s",
            ]
            for name, t in timings.items()
        ),
    )


def masks(values: dict[str, object], folder: Path) -> None:
    """Time one site's masking of a ResNet-18's update, beside one epoch on 500 small images."""
    torch.set_num_threads(1)
    network, began = resnet18(num_classes=10), time.perf_counter()
    for images in torch.rand(500, 3, 64, 64).split(32):
        network(images).sum().backward()
    epoch, rows = time.perf_counter() - began, []
    update = {"update": torch.zeros(sum(map(torch.numel, network.parameters())), dtype=torch.int64)}
    for count in (3, 10, 50):
        keys = {str(n): MaskKey(public=public_key(simulated_key(str(n)))) for n in range(count)}
        seconds = []
        for number in range(3):
            began = time.perf_counter()
            Cohort(number=number, keys=keys).mask(update, "0", simulated_key("0"), b"")
            seconds.append(time.perf_counter() - began)
        rows.append([count, spread(seconds), f"{median(seconds) / epoch:.2f}"])
    print_table(["Sites", "Seconds at each", f"Over the epoch's {epoch:.1f} s"], rows)


@contextmanager
def federation(
    folder: Path,
    pool: Path,
    environment: dict[str, str],
    policy: dict[str, object],
    is_flowers: bool = False,
) -> Iterator[dict[str, str]]:
    """Run a federation of the sites in `pool`, and yield the variables that name its SuperLink.

    If it `is_flowers`, the sites run Flower's own SuperNode.
    """

    def run(*command: object) -> int:
        return subprocess.run([*map(str, command)], env=environment, capture_output=True).returncode

    run(*FU, "deploy", "init", folder, f"--port={free_port()}", f"--link-port={free_port()}")
    with ExitStack() as running, (folder / "log").open("w") as log:

        def start(*command: object) -> "subprocess.Popen[bytes]":
            words = list(map(str, command))
            return subprocess.Popen(words, env=environment, stdout=log, stderr=log, process_group=0)

        def keep_running(*command: object) -> None:
            running.callback((process := start(*command)).wait)
            running.callback(os.killpg, process.pid, signal.SIGKILL)

        keep_running(folder / "server" / "start-superlink")
        keep_running(folder / "server" / "start-front")
        folders = sorted((folder / "sites").iterdir())
        if (register := folder / "server" / "register-sites").exists():  # An earlier commit's.
            while run(register):
                time.sleep(1)
        else:
            enrolling = [start(*FU, "deploy", "enrol", site, "--yes") for site in folders]
            run(*FU, "deploy", "admit", folder, "--wait", "--yes")
            for process in enrolling:
                process.wait()
        for number, site in enumerate(folders):
            config = tomllib.loads((site / "node.toml").read_text()) | policy
            config |= {"data": str(pool / site.name), "partition-id": number}
            (site / "node.toml").write_text(tomli_w.dumps(config))
            keep_running(
                site / "start", f"--port={free_port()}", *["--isolation=subprocess"] * is_flowers
            )
        while (folder / "log").read_text().count("SuperNode ID") < len(folders):
            time.sleep(0.5)
        time.sleep(15)  # No contender is timed while a part still does its imports.
        yield environment | {"FLWR_HOME": str(folder / "connection")}
