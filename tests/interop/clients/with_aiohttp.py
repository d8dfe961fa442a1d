"""Fetch a page, then all its links at once, with aiohttp."""

import asyncio
import re
import sys

import aiohttp


async def visit(session: aiohttp.ClientSession, link: str) -> None:
    async with session.get(link) as response:
        await response.read()
        print(response.status, link)


async def crawl(start: str) -> None:
    async with aiohttp.ClientSession(start) as session, session.get("/") as page:
        links = re.findall(r'href="(.*?)"', await page.text())
        await asyncio.gather(*(visit(session, link) for link in links))


asyncio.run(crawl(sys.argv[1]))
