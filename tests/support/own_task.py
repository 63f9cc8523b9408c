"""A task for a site's worker, which another process can import."""

import os
import signal

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp

from fu_flower.supernode.flower_private import Task


class OwnTask(Task):
    """A task of an app that answers with its process id, or crashes."""

    def load_app(self):
        app = ClientApp()
        for action in ("ask", "erase"):
            app.query(action)(
                lambda message, _: Message(
                    RecordDict({"own": ConfigRecord({"pid": os.getpid()})}), reply_to=message
                )
            )
        app.query("crash")(lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        return app
