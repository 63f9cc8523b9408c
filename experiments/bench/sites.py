"""The compose demo's rounds on three real SuperNodes, with TLS, the front and a database."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rivals import hand_over, plain_app
from study import print_table
from timing import ratios, spread, through_fu, timed

import fu_flower
from fu_flower.runtime.environment import quiet_environment
from fu_flower.runtime.supervisor import free_port

WORK: dict[str, object] = {"train.rounds": 5, "train.epochs": 4}
AT_SITES = {"runtime": "federation", "sites.expected": 3}
AUGMENT = {"train.augment": "shift:0.06,rotate:10"}
"""Only fu-flower does this part of the demo's work. Plain Flower cannot."""


def sites(values: dict[str, object], folder: Path) -> None:
    """Time each contender on a federation of its own, one after the other."""
    work, quiet = WORK | values, quiet_environment()
    with federation(folder / "today", quiet) as environment:
        ours = through_fu(work | AT_SITES | AUGMENT, folder / "run", environment)

    for site in (folder / "today" / "sites").iterdir():
        (folder / "pool").mkdir(exist_ok=True)
        (site / "data").rename(folder / "pool" / site.name)
    pooled = {"runtime": "inline", "data.source": folder / "pool", "data.partition": "domain"}
    twin = fu_flower.train(folder / "twin", work | pooled, progress=False)
    app = plain_app(hand_over(twin, folder), folder)
    with federation(folder / "plain", quiet, "--isolation", "subprocess") as environment:
        plain = timed(["flwr", "run", app, "federation", "--stream"], folder, environment)

    ratio = spread(ratios(plain, ours))
    rows = [
        ["fu-flower", spread(ours.rounds), "", f"{ours.start_up:.0f} s"],
        ["plain Flower", spread(plain.rounds), ratio, f"{plain.start_up:.0f} s"],
    ]
    print_table(["Through", "Seconds a round", "Ratio", "To round 1's end"], rows)


@contextmanager
def federation(
    folder: Path, environment: dict[str, str], *site_arguments: str
) -> Iterator[dict[str, str]]:
    """Run a federation with the sample data, and yield the variables that name its SuperLink."""
    ports = f"--port={free_port()}", f"--link-port={free_port()}"
    init = [sys.executable, "-m", "fu_flower", "deploy", "init", str(folder), "--sample-data"]
    subprocess.run([*init, *ports], env=environment, check=True, capture_output=True)
    with ExitStack() as running, (folder / "log").open("w") as log:

        def start(*command: object) -> None:
            words = list(map(str, command))
            process = subprocess.Popen(
                words, env=environment, stdout=log, stderr=log, process_group=0
            )
            running.callback(process.wait)
            running.callback(os.killpg, process.pid, signal.SIGKILL)

        start(folder / "server" / "start-superlink")
        start(folder / "server" / "start-front")
        register = [folder / "server" / "register-sites"]
        while subprocess.run(register, env=environment, capture_output=True).returncode:
            time.sleep(1)
        for number, site in enumerate(sorted((folder / "sites").iterdir())):
            (site / "port").write_text(str(free_port()))
            with (site / "node.toml").open("a") as config:
                config.write(f"partition-id = {number}\n")
            start(site / "start", *site_arguments)
        while (folder / "log").read_text().count("SuperNode ID") < 3:
            time.sleep(0.5)
        yield environment | {"FLWR_HOME": str(folder / "connection")}
