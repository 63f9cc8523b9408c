"""The run folder. Everything in it is JSON or safetensors, and is written atomically."""
