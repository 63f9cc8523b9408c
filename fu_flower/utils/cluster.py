"""Reading a Ray cluster's resources.

Run as a program with the address of the cluster's head, it prints them as JSON.
"""

import json
import logging
import os
import sys
from collections.abc import Mapping, Sequence

Resources = Mapping[str, float]


def most_actors() -> int:
    """Return how many actors Flower serves at once from here: a thread pool's default size."""
    return min(32, (os.cpu_count() or 1) + 4)


def actors(machines: Sequence[Resources], needs: Resources) -> int:
    """Return how many actors Flower starts on `machines`, if each `needs` those resources."""
    wanted = [name for name in ("CPU", "GPU") if needs.get(name)]
    return sum(min(int(has.get(name, 0) / needs[name]) for name in wanted) for has in machines)


def workers() -> int | None:
    """Return the number of Flower's actors if this process is one of them, and otherwise None."""
    ray = sys.modules.get("ray")
    if not (ray and ray.is_initialized() and ray.get_runtime_context().get_actor_id()):
        return None
    return actors(machines(), ray.get_runtime_context().get_assigned_resources())


def machines() -> list[Resources]:
    """Return the resources of each machine in the cluster that this process has joined."""
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


if __name__ == "__main__":
    import ray

    ray.init(sys.argv[1], logging_level=logging.ERROR)
    print(json.dumps(machines()))
