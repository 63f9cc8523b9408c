"""How a federation trains: the round loop, and the algorithm of one round."""
