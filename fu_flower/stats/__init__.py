"""This package holds an audit's statistics, which the clients and the server share."""
