"""Politegate alone, with very many hosts or very long lists."""

import time
from argparse import Namespace
from collections import defaultdict
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from statistics import median

from . import servers
from .load import Job, Result, measure, print_head, print_row

STORES = ["embedded", "redis"]
PAGES = 2
# robots.txt, tdmrep.json and ai.txt.
SITE_FILES = 3
# Of the default policy, in milliseconds.
INTERVAL = 1000
ARRIVALS = Path("arrivals.log")


def crawl(options: Namespace) -> None:
    print(f"\nEach host is asked for {SITE_FILES} site files and {PAGES} pages.")
    print_head(
        *["Hosts", "Store", "Requests a second", "CPU µs per request", "Peak MiB"],
        *["Most open files", "Least gap, ms", "Gaps under 1 s", "Other work, cores"],
    )
    for hosts in options.hosts:
        for store in options.stores:
            crawl_once(hosts, store, options.clients)


def crawl_once(hosts: int, store: str, clients: int) -> None:
    job = Job(
        path="/small.html",
        host=f"h#.{servers.CRAWLED}",
        port=servers.HTTPS_LOGGED,
        gzip=True,
        clients=clients,
        connections="closed",
        visits=hosts,
        pages=PAGES,
        ramp=SITE_FILES + PAGES - 1,
    )
    ARRIVALS.unlink(missing_ok=True)
    with ExitStack() as stack:
        # nginx notes when it reads a request, so it must not be kept waiting for a core.
        helpers = [stack.enter_context(servers.nginx("chrt", "--fifo", "1"))]
        flags = []
        if store == "redis":
            helpers.append(stack.enter_context(servers.redis()))
            flags = ["--redis", f"redis://127.0.0.1:{servers.REDIS}"]
        result = measure(job, stack.enter_context(servers.politegate(*flags)), *helpers)

    gaps = gaps_at_origin()
    requests = len(gaps) + hosts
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
    )


def gaps_at_origin() -> list[int]:
    """Between one host's requests, in milliseconds."""
    arrivals = defaultdict(list)
    for line in ARRIVALS.read_text().splitlines():
        host, ended, took = line.split()
        arrivals[host].append(round((float(ended) - float(took)) * 1000))
    return [b - a for times in arrivals.values() for a, b in pairwise(sorted(times))]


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
