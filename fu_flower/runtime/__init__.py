"""The ways to get a job to the ServerApp: on a Flower simulation, or in this process."""
