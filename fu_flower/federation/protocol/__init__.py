"""The messages between the server and the nodes: their names, payloads and what they disclose."""

from fu_flower.federation.protocol.payloads import *  # noqa: F403
from fu_flower.federation.protocol.specs import *  # noqa: F403
