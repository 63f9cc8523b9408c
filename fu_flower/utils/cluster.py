"""Reading a Ray cluster's resources.

Run as a program with the address of the cluster's head, it prints them as JSON.
"""

import json
import logging
import sys
from collections.abc import Mapping, Sequence

Resources = Mapping[str, float]


def actors(machines: Sequence[Resources], each: Resources) -> int:
    """Return how many actors Flower starts on `machines`, if one needs the resources `each`."""
    wanted = [name for name in ("CPU", "GPU") if each.get(name)]
    return sum(min(int(own.get(name, 0) / each[name]) for name in wanted) for own in machines)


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
