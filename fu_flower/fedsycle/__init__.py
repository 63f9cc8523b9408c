"""FedSycle's encoders and image generators.

A client splits its images into content and style with the encoder from `backends.open_encoder`, and
sends `centroids.centroids` of the styles. The server passes those, with the generator from
`backends.open_generator`, to `auxiliary.generate`. The back ends are `compact`, `deadiff` and
`ip_adapter`. `options`, `spec` and `pretrained` can be imported without PyTorch.
"""
