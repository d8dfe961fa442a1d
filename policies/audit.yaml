# Watching a tool as it really behaves. Nothing is held, changed, withheld or paid for: the log says what enforcement would
# have done, and `politegate report` sums it up. The keys below are the yardstick. docs/auditing.md explains the rest.
version: 1
mode: observe

# identity:                         # the tool's requests keep their own; ours is on the fetches of robots.txt and the like
#   contact: audit@acme.example

purposes: [tdm, ai-train, ai-input] # what the tool collects for; an opt-out counts only if it binds one of these

pace:
  interval: 1s                      # a longer Crawl-delay takes its place
  concurrency: 2

access:
  personal_data: allow              # record, to have bodies scanned for it

# sites:
#   - match: [partner.example]
#     because: Data agreement 2026-114
#     pace: {interval: 100ms, concurrency: 8}
#     access: {credentials: allow}
