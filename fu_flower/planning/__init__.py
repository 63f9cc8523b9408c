"""The rules that both processes apply: `fu` to refuse a job early, the ServerApp to do it."""
