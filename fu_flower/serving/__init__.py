"""Exports that run without fu-flower: programs, their formats, and the card that explains them."""
