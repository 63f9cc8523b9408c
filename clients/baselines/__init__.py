"""The clients' side of the baselines that have one."""
