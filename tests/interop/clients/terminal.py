"""Both ends of a terminal.

`type COMMAND...` runs COMMAND on one, types Ctrl-C, sends it four signals, and prints
those that `listen`, somewhere under COMMAND, reported.
"""

import os
import pty
import re
import sys
import time
from signal import SIG_BLOCK, SIGHUP, SIGINT, SIGQUIT, SIGTERM, pthread_sigmask, sigwait

SIGNALS = [SIGINT, SIGQUIT, SIGHUP, SIGTERM]


def listen() -> None:
    pthread_sigmask(SIG_BLOCK, SIGNALS)
    print("listening", flush=True)
    received = None
    while received != SIGTERM:
        received = sigwait(SIGNALS)
        print(repr(received), flush=True)


def type_at(command: list[str]) -> None:
    pid, terminal = pty.fork()
    if pid == 0:
        os.execvp(command[0], command)
    shown = b""
    while b"listening" not in shown:
        shown += os.read(terminal, 4096)
    os.write(terminal, b"\x03")
    for number in SIGNALS:
        # Time for a wrongly repeated signal to arrive by itself.
        time.sleep(0.5)
        os.kill(pid, number)
    while b"SIGTERM" not in shown:
        shown += os.read(terminal, 4096)
    os.waitpid(pid, 0)
    print(*re.findall(r"SIG[A-Z]+", shown.decode()))


if sys.argv[1] == "listen":
    listen()
else:
    type_at(sys.argv[2:])
