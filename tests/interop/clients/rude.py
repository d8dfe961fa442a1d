"""A scraper with every fault that an audit should find. It never reads robots.txt."""

import sys
from concurrent.futures import ThreadPoolExecutor

import requests

CHROME = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/140.0 Safari/537.36"
GOOGLEBOT = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"
site = sys.argv[1].rstrip("/")


def get(path: str, agent: str = CHROME) -> None:
    requests.get(site + path, headers={"User-Agent": agent})


get("/")
with ThreadPoolExecutor(6) as pool:
    list(pool.map(get, ["/slow"] * 6))
get("/private/list")
get("/reserved")
get("/premium", GOOGLEBOT)
requests.post(site + "/login", data={"user": "me", "password": "hunter2"})
for path in ["/busy", "/busy", "/guarded", "/guarded"]:
    get(path)
