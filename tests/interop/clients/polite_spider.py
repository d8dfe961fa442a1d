"""A spider that is set up well: it says who it is, obeys robots.txt and keeps a gap."""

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
            yield response.follow(link)


settings: dict[Any, Any] = {
    "USER_AGENT": "AcmeBot/1.0 (+https://acme.example/bot)",
    "ROBOTSTXT_OBEY": True,
    "DOWNLOAD_DELAY": 2,
    "RANDOMIZE_DOWNLOAD_DELAY": False,
    "CONCURRENT_REQUESTS_PER_DOMAIN": 1,
    "LOG_LEVEL": "WARNING",
}
process = CrawlerProcess(settings)
process.crawl(Links, start_urls=[sys.argv[1]])
process.start()
