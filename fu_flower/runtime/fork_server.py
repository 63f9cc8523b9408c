"""Starting Ray's Python processes as forks of one that has done all their imports.

Ray starts five helpers and each actor with `sys.executable`. In its place stands a script that runs
this file, which hands the command to the server and waits. So this file imports next to nothing.
"""

import json
import os
import socket
import sys

_STREAMS = [0, 1, 2]


def listen(folder: str, scripts: str) -> socket.socket:
    """Return the server's socket. From now on, `sys.executable` hands it what is in `scripts`."""
    import shlex

    address, launcher = os.path.join(folder, "forks"), os.path.join(folder, "python")
    python, client = shlex.quote(sys.executable), shlex.join([__file__, address])
    with open(launcher, "w", encoding="utf-8") as file:
        file.write(
            f'#!/bin/sh\n[ "$1" = -u ] && script=$2 || script=$1\n'
            f'case $script in {shlex.quote(scripts)}/*.py) exec {python} -IS {client} "$@";; esac\n'
            f'exec {python} "$@"\n'
        )
    os.chmod(launcher, 0o700)
    if os.access(launcher, os.X_OK):  # A temporary folder may forbid programs.
        sys.executable = launcher
    return socket.create_server(address, family=socket.AF_UNIX)


def serve(server: socket.socket) -> None:
    """Fork for each command. Only a fork returns, once it has run its script."""
    import runpy
    import signal

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        client, _ = server.accept()
        if not os.fork():
            break
        client.close()
    server.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for stream, received in enumerate(socket.recv_fds(client, 1, len(_STREAMS))[1]):
        os.dup2(received, stream)
        os.close(received)
    with client.makefile("rb") as request:
        words, environment, folder = json.loads(request.readline())
    os.set_inheritable(client.detach(), True)  # The client waits until this is closed.
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = words[words[0] == "-u" :]
    runpy.run_path(sys.argv[0], run_name="__main__")


def _hand_over(address: str, *words: str) -> None:
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], _STREAMS)
        server.sendall(json.dumps([words, dict(os.environ), os.getcwd()]).encode() + b"\n")
        server.recv(1)


if __name__ == "__main__":
    _hand_over(*sys.argv[1:])
