"""`fu sweep`: a grid of settings, leavers and seeds, each cell of which is a comparison."""
