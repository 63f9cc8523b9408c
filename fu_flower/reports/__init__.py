"""This package writes an audit's report: one page, with its tables and figures beside it."""
