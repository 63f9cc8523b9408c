"""Leaving frozen tensors out of instructions. A node is sent each base once, and keeps it."""

from collections.abc import Mapping

from flwr.app import Message, RecordDict

from fu_flower.engine.weights import Weights, hash_of
from fu_flower.federation.protocol import BASE, BaseReference, Instruction, InstructionT
from fu_flower.federation.transport import build_messages
from fu_flower.models.networks import frozen_names


class SharedBases:
    """The bases that the instructions of one dispatch name by their hashes."""

    def __init__(self) -> None:
        self._by_hash: dict[str, Weights] = {}
        self._hashed: dict[tuple[int, ...], tuple[str, Weights]] = {}

    def taken_from(self, instruction: InstructionT) -> InstructionT:
        """Return a copy of `instruction` that names the base of each network in its place."""
        groups = {"tensors": dict(instruction.tensors), "extras": dict(instruction.extras)}
        references = []
        for group, prefix, architecture in instruction.networks():
            names = frozen_names(architecture)
            if names and all(prefix + name in groups[group] for name in names):
                base = {name: groups[group].pop(prefix + name) for name in names}
                references.append(BaseReference(group=group, prefix=prefix, hash=self._keep(base)))
        return instruction.model_copy(update={**groups, "bases": references})

    def messages(self, lacking: Mapping[tuple[str, int], Message]) -> list[Message]:
        """Return a message for each hash and node, given the one for which it lacks the base."""
        messages = []
        for (base_hash, node), message in lacking.items():
            if base_hash in self._by_hash:
                asked = Instruction.unpack(RecordDict(dict(message.content.config_records)))
                sent = asked.model_copy(update={"tensors": self._by_hash[base_hash], "bases": []})
                messages += build_messages(BASE, [(sent, node)], message.metadata.ttl)
        return messages

    def _keep(self, base: Weights) -> str:
        """Return the hash of `base`. The same tensors are hashed once, for all nodes."""
        if (identity := tuple(map(id, base.values()))) not in self._hashed:
            self._hashed[identity] = hash_of(base), base
        self._by_hash.setdefault(base_hash := self._hashed[identity][0], base)
        return base_hash
