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

signals:                            # each is enforce, record or ignore; docs/signals.md explains them
  x-robots-tag: enforce
  meta-robots: enforce
  tdmrep: enforce
  ai-txt: enforce
  content-signal: enforce
  content-usage: enforce
  rsl: enforce
  c2pa: enforce
  iptc: enforce
  jpeg-trust: enforce
  do-not-train: enforce             # these two act once `registries` has them
  tdm-ai: enforce

access:                             # each is refuse, record or allow
  paywalls: refuse
  credentials: refuse
  challenges: refuse
  personal_data: allow              # allow does not scan
  uninspected: record               # a body that could not be read in full
  websockets: refuse
  cookies: pass                     # or strip

pace:                               # docs/pacing.md
  by: host                          # or domain, or address
  interval: 1s                      # or a random range: 2s..7s
  concurrency: 2
  domain_ceiling: 10/s
  max_wait: 150s
  subresources: 0                   # for browsers; needs because
  # auto_throttle: {factor: 5, max: 30s}
  # pause: {every: 10, for: 5s}
  # daily: {page_loads: 200000, share: 1%}
  # hours: {between: "22:00-06:00", zone: Europe/London}

audit:
  retention: {queries: 3y, payments: 7y, robots: 90d, optouts: 1y, overrides: 90d, pii: 1y, blocks: forever, policy: forever}

# scope:                            # without it, the whole public web
#   seeds: ["https://example.org/"]
#   linked_only: true
#   revisit: 30d

# payments:                         # without this nothing is paid; it needs identity.signing
#   max_price: USD 0.01
#   budgets: [{amount: USD 5, per: day}, {amount: USD 1, per: day, each: domain}]

# block:
#   - {match: [example.com, example.net/private/], reason: Terms forbid scraping, by: legal@acme.example}

# sites:
#   - match: [partner.example]
#     because: Data agreement 2026-114
#     pace: {interval: 100ms, concurrency: 8}
