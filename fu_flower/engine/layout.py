"""Fitting the clients that train at once into the memory that is free."""

from dataclasses import dataclass

from fu_flower.engine.hardware import Hardware

NO_ROOM = (
    "Out of memory, even with one client at a time. Free the device, or train anew with a lower "
    "train.batch-size or data.image-size"
)
_USABLE = 0.7
"""The rest of the free memory is for sums, scoring, and the error of the estimate."""


@dataclass(frozen=True)
class Layout:
    """How many clients train at once, and whether their samples stay on the host."""

    workers: int
    streamed: bool = False

    @classmethod
    def within(cls, hardware: Hardware, footprint: int, data: int) -> "Layout":
        """Fit clients that each take `footprint` bytes to train, beside `data` of samples."""
        room = int(_USABLE * hardware.free_bytes())
        streamed = hardware.has_streams and footprint + data > room
        each = footprint + data * (hardware.has_streams and not streamed)
        return cls(max(1, min(hardware.workers, room // each)), streamed)

    def smaller(self, hardware: Hardware) -> "Layout | None":
        """Return the next layout to try when memory has run out, if there is one."""
        if self.workers > 1:
            return Layout(self.workers // 2, self.streamed)
        return Layout(1, True) if hardware.has_streams and not self.streamed else None

    def __str__(self) -> str:
        clients = "one client" if self.workers == 1 else f"{self.workers} clients"
        return f"{clients} at a time" + ", and data that stays on the host" * self.streamed
