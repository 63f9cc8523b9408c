"""The report of an audit: one page, with its tables and figures as files beside it."""
