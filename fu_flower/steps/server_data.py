"""Loading the server's own samples. It is the one step that may import from `fu_flower.data`."""

import torch
from torch import Tensor

from fu_flower.data.public import load_public
from fu_flower.settings import Settings
from fu_flower.store.exclusions import Exclusions
from fu_flower.store.records import Request
from fu_flower.store.run import Run


def load_server_data(
    run: Run, settings: Settings, request: Request, exclusions: Exclusions | None
) -> tuple[Tensor, Tensor]:
    """Return the server's inputs and labels.

    The erased classes, and each domain that only leavers had, are left out, since the server would
    teach them back.
    """
    retained = (client for client in run.members.values() if client.id not in request.leavers)
    had = {domain for client in run.record.clients for domain in client.domains}
    have = {domain for client in retained for domain in client.domains}
    public = load_public(settings, run.record.input_spec, had - have, exclusions)
    kept = [name not in run.record.erased_classes for name in public.labels.values()]
    return torch.tensor(public.inputs[kept]), torch.tensor(public.labels.codes[kept])
