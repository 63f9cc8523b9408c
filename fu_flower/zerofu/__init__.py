"""What ZeroFU's server and clients share: the conditioned network, and distillation."""
