"""Starting `fu` as its own process, and finding every process that descends from it."""

import os
import signal
import subprocess
import uuid
from contextlib import suppress

import psutil

from support.runs import FU, wait_for


class Command:
    """`fu`, with a mark in its environment that all its descendants inherit."""

    def __init__(self, *arguments, env=None):
        self.mark = uuid.uuid4().hex
        self.process = subprocess.Popen(
            [FU, *map(str, arguments)],
            env=os.environ | (env or {}) | {"FU_TEST_MARK": self.mark},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # A shell makes its background jobs ignore Ctrl-C, and they pass that on.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def finish(self):
        """Return the status, output and error output, once nothing of the command is left."""
        out, err = self.process.communicate(timeout=900)
        wait_for(lambda: not self.family(), seconds=20 if self.process.returncode < 0 else 1)
        assert "Traceback" not in err
        return self.process.returncode, out, err

    def family(self):
        marked = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("FU_TEST_MARK") == self.mark:
                    marked.append(process)
        return marked
