"""A ServerApp that is stuck in a wait when its SuperLink dies."""

import subprocess
import sys
from contextlib import suppress

import psutil
from support.runs import is_locked, wait_for

STUCK = """
import os, sys, threading
from filelock import FileLock
from fu_flower.runtime.remote import exit_with_parent

with exit_with_parent(grace=0.1), FileLock(os.path.join(sys.argv[1], ".lock")):
    threading.Event().wait(1.5)
    print(os.getpid(), flush=True)
    threading.Event().wait()
"""
LINK = "import subprocess, sys; subprocess.run([sys.executable, '-c', *sys.argv[1:]])"


def test_it_lives_as_long_as_its_parent_and_then_lets_go_of_the_run(tmp_path):
    command = [sys.executable, "-c", LINK, STUCK, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as link:
        serverapp = psutil.Process(int(link.stdout.readline()))
        try:
            assert is_locked(tmp_path)
            link.kill()
            wait_for(lambda: not is_locked(tmp_path), seconds=30)
        finally:
            with suppress(psutil.NoSuchProcess):
                serverapp.kill()
