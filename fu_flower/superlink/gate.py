"""What stands before Flower's APIs: the operator's token, and the sites' enrolment."""

import hmac

from anyio import to_thread
from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from fu_flower.deploy.enrolments import Application, Enrolments
from fu_flower.deploy.federation import Federation
from fu_flower.superlink.flower_private import LinkState
from fu_flower.utils.errors import BadInput

_CHECKED_BY_FLOWER = ("/v1/fleet/", "/v1/runtime/")
"""A site signs its calls, and a running app has a token that only its own process knows."""
_THREADS = 1024
"""Each idle site keeps one waiting for its next message."""


class Gate:
    """Passes a call on to Flower's `app` if its sender may make it."""

    def __init__(self, app: ASGIApp, federation: Federation, state: LinkState) -> None:
        self._app, self._federation, self._state = app, federation, state
        self._bearer = f"Bearer {federation.control_token()}".encode()
        self._version: object = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            to_thread.current_default_thread_limiter().total_tokens = _THREADS
            return await self._app(scope, receive, send)
        self._follow_enrolments()
        path, given = scope["path"], dict(scope["headers"]).get(b"authorization", b"")
        answer: ASGIApp = self._app
        is_open = path.startswith(_CHECKED_BY_FLOWER) or path == "/health"
        if path == "/enrol":
            answer = await to_thread.run_sync(self._enrol, await Request(scope, receive).body())
        elif not (is_open or hmac.compare_digest(given, self._bearer)):
            answer = PlainTextResponse("Only the federation's operator may do this.", 403)
        return await answer(scope, receive, send)

    def _enrol(self, body: bytes) -> Response:
        try:
            with Enrolments.editing(self._federation) as enrolments:
                enrolments.receive(Application.model_validate_json(body))
        except ValidationError:
            return PlainTextResponse("That is no application.", 400)
        except BadInput as error:
            return PlainTextResponse(str(error), 409)
        return Response(enrolments.roster.model_dump_json(), media_type="application/json")

    def _follow_enrolments(self) -> None:
        """Let in exactly the sites that are admitted now."""
        stat = self._federation.enrolments.stat()
        if (version := (stat.st_ino, stat.st_mtime_ns)) != self._version:
            admitted = Enrolments.of(self._federation).admitted.items()
            self._state.admit_only({site: key for site, k in admitted if (key := k.node_key())})
            self._version = version
