# The defaults, spelled out. Every key is optional; docs/policy.md explains each.
version: 1
mode: enforce

identity:
  name: Politegate                  # the token that robots.txt addresses; choose your own
  # contact: crawl@acme.example     # this or url is needed, here or as --contact
  # url: https://acme.example/bot
  user_agent: replace               # or append, to keep the scraper's own in front

purposes: [tdm, ai-train, ai-input] # also: search, archive

robots:
  rules: enforce
  crawl_delay: enforce
  ttl: 24h
  unreachable: root-only            # or refuse

pace:
  interval: 1s
  concurrency: 2
  domain_ceiling: 10/s
  max_wait: 150s

# block:
#   - {match: [example.com, example.net/private/], reason: Terms forbid scraping, by: legal@acme.example}

# sites:
#   - match: [partner.example]
#     because: Data agreement 2026-114
#     pace: {interval: 100ms, concurrency: 8}
