"""The readers of sources, with a module for each format. `detect` chooses among them."""
