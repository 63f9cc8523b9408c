"""What the state of a run allows. Each function raises BadInput with the remedy."""

from fu_flower.requests.request import Request
from fu_flower.store.checkpoints import Checkpoints, is_intact
from fu_flower.store.run import Run
from fu_flower.utils.errors import BadInput, unknown


def check_member(run: Run, client: str) -> None:
    """Refuse a `--client` that is unknown or has withdrawn."""
    if client in run.members:
        return
    if client in run.staying:
        raise BadInput(f"Client {client} has no data left. Choose another, or leave out --client.")
    if client in {known.id for known in run.record.clients}:
        raise BadInput(f"Client {client} has withdrawn. Choose a member, or leave out --client.")
    raise unknown("client", client, run.members)


def check_open_to_request(run: Run) -> None:
    """Refuse a new request while another is not applied, or if the model is not one network."""
    if pending := run.pending:
        flags = " ".join(f"--client {client}" for client in pending.leavers)
        command = f"forget RUN {flags or 'with the same targets'}"
        is_batch = pending.parts and not pending.asked
        raise BadInput(
            f"Request {pending.id} is not applied yet. First repeat it, by any method: "
            f"fu {'erase RUN --to FOLDER' if is_batch else command}"
        )
    check_one_model(run)


def check_applied(run: Run) -> None:
    """Refuse to go on while a request is not applied."""
    if pending := run.pending:
        raise BadInput(
            f"Request {pending.id} is not applied yet. Repeat its `fu forget` or `fu erase` first."
        )


def check_not_purged(run: Run, request: Request, done: str, remedy: str = "") -> None:
    """Refuse what needs the model before `request`, once that is gone."""
    path = next(reversed(Checkpoints(run.training_folder(request)).all()), None)
    if path and not is_intact(path) and not run.keeps_model_before(request):
        raise BadInput(
            f"{path}, the model before request {request.id}, is damaged, so the request cannot be "
            f"{done}. Restore it from a backup.{remedy}"
        )
    if request.state == "purged" or not run.keeps_model_before(request):
        raise BadInput(
            f"The model before request {request.id} was purged, so the request cannot be {done}. "
            f"`fu status` shows its verdict, if it had one.{remedy}"
        )


def check_one_model(run: Run) -> None:
    """Refuse to go on from a model that is not one network."""
    if run.model_path() and run.card().students:
        raise BadInput(
            "The current model is one student for each client, so nothing can go on from it. "
            "Repeat the latest request with zerofu.student=shared, or with another method."
        )
