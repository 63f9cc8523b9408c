"""Closed-form training: fixed features, sums of their products, and one solve."""
