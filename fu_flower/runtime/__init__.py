"""The runtimes that run a job: a Flower simulation, a running SuperLink, or this process."""
