"""What release 0.1.0 offers its users, in its own vocabulary. Later releases pass it unchanged.

`recorded/` holds what `record.py` read from that release. Neither it nor the plug-in methods here
follow a renaming: a failure means that the package needs an alias.
"""
