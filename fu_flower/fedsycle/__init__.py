"""FedSycle's encoders and image generators.

A client describes its images with `encoders.open_encoder`, and sends `centroids.centroids` of
their styles. The server hands those and `painters.open_generator` to `auxiliary.generate`.
`spec` and `pretrained` can be imported without PyTorch.
"""
