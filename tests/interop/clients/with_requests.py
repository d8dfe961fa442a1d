"""Fetch a page and its links with requests."""

import re
import sys
from urllib.parse import urljoin

import requests

start = sys.argv[1]
with requests.Session() as session:
    for link in re.findall(r'href="(.*?)"', session.get(start).text):
        print(session.get(urljoin(start, link)).status_code, link)
