"""A spider with Scrapy's own defaults: no robots.txt and no delay."""

import sys
from collections.abc import Iterator
from typing import Any

from scrapy import Request, Spider
from scrapy.crawler import CrawlerProcess
from scrapy.http import Response


class Links(Spider):
    name = "links"

    def parse(self, response: Response, **kwargs: Any) -> Iterator[Request]:
        for link in response.css("a::attr(href)").getall():
            yield response.follow(link, self.report, cb_kwargs={"link": link})

    def report(self, response: Response, link: str) -> None:
        print(response.status, link)


process = CrawlerProcess({"HTTPERROR_ALLOW_ALL": True, "LOG_LEVEL": "WARNING"})
process.crawl(Links, start_urls=[sys.argv[1]])
process.start()
