"""The statistics of an audit, as plain functions of arrays. Clients and the server share them."""
