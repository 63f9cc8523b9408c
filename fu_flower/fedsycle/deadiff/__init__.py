"""The `deadiff` back end: the FedSycle paper's two Q-Formers and its Stable Diffusion."""
