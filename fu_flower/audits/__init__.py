"""Measuring models through the clients, and judging them against retraining."""
