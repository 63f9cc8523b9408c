"""This package measures models through the clients, and judges them against retraining.

The table of metrics is `store/audit_metrics.py`, and the schema of the files that an audit writes
is `store/audit_schema.py`. They lie in `store` because a purge follows them too.
"""
