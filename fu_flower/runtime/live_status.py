"""A run's status, with the sites that its SuperLink lists as online now."""

from typing import Any

from fu_flower.store.run import Run


def live_status(run: Run) -> dict[str, Any]:
    """Return `run.status()`. A site's `online` stays None if the SuperLink cannot be asked."""
    status = run.status()
    if known := [site for site in status["sites"] if site["node"]]:
        from fu_flower.runtime.control import online_nodes  # Late, as most runs have no sites.

        nodes = online_nodes(str(run.record.settings["runtime"]))
        for site in known if nodes is not None else ():
            site["online"] = site["node"] in (nodes or ())
    return status
