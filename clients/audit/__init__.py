"""The clients' side of an audit: scoring models on their own data."""
