"""The methods that ZeroFU and FedSycle are compared with, each with its options."""
