"""The sections of the report. Each is a function from the evidence to blocks."""
