"""FedSycle's encoders and image generators.

A client splits its images into content and style with the encoder from `encoders.open_encoder`, and
sends `centroids.centroids` of the styles. The server passes those, with the generator from
`generators.open_generator`, to `auxiliary.generate`. `spec` and `pretrained` can be imported
without PyTorch.
"""
