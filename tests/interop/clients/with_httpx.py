"""Fetch a page and its links with httpx."""

import re
import sys

import httpx

with httpx.Client(base_url=sys.argv[1]) as client:
    for link in re.findall(r'href="(.*?)"', client.get("/").text):
        print(client.get(link).status_code, link)
