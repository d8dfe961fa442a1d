"""Where Politegate's CPU time goes, by the function that perf finds it in."""

import re
import signal
import subprocess
from argparse import Namespace
from collections import Counter
from dataclasses import replace

from . import servers
from .load import measure, print_head, print_row
from .peers import ROWS, Row
from .process import Server

SOCKETS, FILES = "Kernel: sockets and scheduling", "Kernel: files"
OURS = "Politegate's rules, and all else"
# The first that matches the innermost function. Inlined code counts for its caller.
OWNERS = {
    "Allocating and copying": r"^_?mi_|alloc$|_int_|free|__mem(move|set)|__rust_",
    "Writing and hashing the log": r"serde|politegate::audit|sha256|SHA256|uuid",
    "SQLite": r"sqlite|^wal|^pcache|^btree|^pager|^vdbe",
    "Reading pages": r"lol_html|politegate::page|zlib_rs|simdutf8|aho_corasick|regex",
    "TLS": r"rustls|webpki|aws_lc|AWS_LC|aes|gcm|ghash|nistz|25519|mlk|[Kk]eccak",
    "HTTP": r"hyper|http::|httparse|bytes::",
    "The async runtime": r"tokio|mio::|futures_",
}


def owner(stack: list[str]) -> str:
    """Each frame is an address and a function, the innermost first."""
    address, _, function = stack[0].strip().partition(" ")
    if address.startswith("ffff"):
        calls = " ".join(stack)
        is_file = re.search(r"vfs_|statx|fsync|fcntl", calls)
        return FILES if is_file and not re.search(r"sock_|tcp_", calls) else SOCKETS
    found = (name for name, names in OWNERS.items() if re.search(names, function))
    return next(found, OURS)


def sample(row: Row, origin: Server, seconds: float) -> Counter[str]:
    job = row.job if row.job.visits else replace(row.job, seconds=seconds)
    with servers.politegate() as proxy:
        record = ["record", "--quiet", "-e", "cpu-clock", "-g", "-p", str(proxy.pid)]
        with subprocess.Popen(["perf", *record, "--output", "perf.data"]) as perf:
            measure(job, proxy, origin)
            perf.send_signal(signal.SIGINT)
    script = ["perf", "script", "--input", "perf.data", "--fields", "ip,sym"]
    stacks = subprocess.run(script, check=True, capture_output=True, text=True).stdout
    samples = (stack.strip().splitlines() for stack in stacks.split("\n\n"))
    return Counter(owner(stack) for stack in samples if stack)


def profile(options: Namespace) -> None:
    rows = [ROWS[name] for name in options.rows]
    with servers.nginx() as origin:
        counts = [sample(row, origin, options.seconds) for row in rows]
    print_head("Share of CPU time", *(row.title for row in rows))
    for name in [SOCKETS, FILES, *OWNERS, OURS]:
        print_row(name, *(f"{count[name] / count.total():.0%}" for count in counts))
