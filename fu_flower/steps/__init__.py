"""What runs in the ServerApp: training, forgetting, auditing and comparing.

No step can import the code that opens a client's data.
"""
