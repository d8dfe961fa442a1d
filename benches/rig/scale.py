"""Politegate alone, with very many hosts or very long lists."""

import time
from argparse import Namespace
from collections import Counter, defaultdict
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from . import servers, wire
from .load import Job, Result, measure, print_head, print_row

STORES = ["embedded", "redis"]
PAGES = 2
# robots.txt, tdmrep.json and ai.txt.
SITE_FILES = 3
# Of the default policy, in milliseconds.
INTERVAL = 1000
ARRIVALS = Path("arrivals.log")


class Request(NamedTuple):
    host: str
    # The proxy's end of the connection.
    port: int
    seconds: float


def crawl(options: Namespace) -> None:
    of_wire = ["Least gap on the wire, ms", "nginx read late by up to, ms"]
    print(f"\nEach host is asked for {SITE_FILES} site files and {PAGES} pages.")
    print_head(
        *["Hosts", "Store", "Requests a second", "CPU µs per request", "Peak MiB"],
        *["Most open files", "Least gap, ms", "Gaps under 1 s", "Other work, cores"],
        *(of_wire if options.wire else []),
    )
    for hosts in options.hosts:
        for store in options.stores:
            crawl_once(hosts, store, options)


def crawl_once(hosts: int, store: str, options: Namespace) -> None:
    job = Job(
        path="/small.html",
        host=f"h#.{servers.CRAWLED}",
        port=servers.HTTPS_LOGGED,
        gzip=True,
        clients=options.clients,
        connections="closed",
        visits=hosts,
        pages=PAGES,
        ramp=SITE_FILES + PAGES - 1,
    )
    ARRIVALS.unlink(missing_ok=True)
    with ExitStack() as stack:
        # nginx notes when it reads a request, so it must not be kept waiting for a core.
        helpers = [stack.enter_context(servers.nginx("chrt", "--fifo", "1"))]
        if options.wire:
            stack.enter_context(wire.capturing(job.port))
        flags = []
        if store == "redis":
            helpers.append(stack.enter_context(servers.redis()))
            flags = ["--redis", f"redis://127.0.0.1:{servers.REDIS}"]
        result = measure(job, stack.enter_context(servers.politegate(*flags)), *helpers)

    logged = logged_by_origin()
    requests, gaps = len(logged), gaps_between(logged)
    if requests != hosts * (SITE_FILES + PAGES):
        raise SystemExit(f"the origin saw {requests} requests for {hosts} hosts")
    print_row(
        f"{hosts:,}",
        store,
        f"{requests / result.seconds:,.0f}",
        f"{result.cpu / requests * 1e6:.0f}",
        f"{result.peak:.0f}",
        f"{result.most_files:,}",
        min(gaps),
        f"{sum(gap < INTERVAL for gap in gaps)} of {len(gaps):,}",
        f"{result.background:.2f}",
        *(beside_the_wire(logged, wire.arrivals()) if options.wire else []),
    )


def logged_by_origin() -> list[Request]:
    """Each with the time at which nginx began to read it."""
    lines = map(str.split, ARRIVALS.read_text().splitlines())
    return [
        Request(host, int(port), float(ended) - float(took))
        for host, port, ended, took in lines
    ]


def gaps_between(requests: list[Request]) -> list[int]:
    """Between one host's requests, in milliseconds."""
    arrivals = defaultdict(list)
    for request in requests:
        arrivals[request.host].append(round(request.seconds * 1000))
    return [b - a for times in arrivals.values() for a, b in pairwise(sorted(times))]


def beside_the_wire(logged: list[Request], seen: dict[int, list[float]]) -> list[int]:
    """The least gap on the wire, and the longest that nginx left a request unread."""
    counts = {port: len(times) for port, times in seen.items()}
    if counts != Counter(request.port for request in logged):
        raise SystemExit(f"the capture is not nginx's log:\n{wire.OUTPUT.read_text()}")
    pending = {port: iter(times) for port, times in seen.items()}
    sent = [each._replace(seconds=next(pending[each.port])) for each in logged]
    late = max(a.seconds - b.seconds for a, b in zip(logged, sent, strict=True))
    return [min(gaps_between(sent)), round(late * 1000)]


def long_lists(options: Namespace) -> None:
    names = (f"blocked-{number}.example\n" for number in range(1_000_000))
    Path("blocked.txt").write_text("".join(names))
    blocking = servers.POLICY | {"block": [{"file": "blocked.txt", "reason": "Terms"}]}
    cases = [
        ("Neither", servers.POLICY, servers.HTTPS, True),
        ("robots.txt of 500 KiB", servers.POLICY, servers.HTTPS_LONG_ROBOTS, True),
        ("A million blocked hosts, first start", blocking, servers.HTTPS, True),
        ("A million blocked hosts, later starts", blocking, servers.HTTPS, False),
    ]
    runs: dict[str, list[tuple[float, Result]]] = defaultdict(list)
    with servers.nginx() as origin:
        for title, policy, port, fresh in cases * options.repeats:
            job, began = Job(port=port, seconds=options.seconds), time.monotonic()
            with servers.politegate(policy=policy, fresh=fresh) as proxy:
                start = time.monotonic() - began
                runs[title].append((start, measure(job, proxy, origin)))

    print_head(
        *["1 KB over HTTPS with", "Start, s", "CPU µs per request", "MiB", "Peak MiB"],
        "Other work, cores",
    )
    for title, timed in runs.items():
        results = [result for _, result in timed]
        print_row(
            title,
            f"{median(start for start, _ in timed):.1f}",
            f"{median(result.micros for result in results):.0f}",
            f"{median(result.resident for result in results):.0f}",
            f"{median(result.peak for result in results):.0f}",
            f"{median(result.background for result in results):.2f}",
        )
