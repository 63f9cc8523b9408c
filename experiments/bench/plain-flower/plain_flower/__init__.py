"""The benchmark's baseline. It uses nothing of fu-flower."""
