"""The settings of ZeroFU."""

from fu_flower.settings.section import Section


class ZeroFUSettings(Section):
    """ZeroFU."""
