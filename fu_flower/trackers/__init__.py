"""Sending each round's metrics to experiment trackers, as `log.to` asks."""

from fu_flower.trackers.base import TrackedStage, Tracker

__all__ = ["TrackedStage", "Tracker"]
