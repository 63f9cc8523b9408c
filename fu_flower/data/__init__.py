"""Reading sources of samples, and dividing them among simulated clients and into splits."""
