# An organisation's one way out to the web. Each team is a client with its own name and purposes, and all of them share
# each site's pace. docs/gateway.md has the set-up.
version: 1

identity:
  name: Politegate                  # the token that robots.txt addresses; choose your own
  # operator: Acme Ltd
  # contact: crawl@acme.example     # this or url is needed, here or as --contact
  # url: https://acme.example/bot

purposes: [tdm, ai-train, ai-input] # for a client that names none

# block:
#   - {file: blocked.txt, reason: Terms forbid scraping, by: legal@acme.example}

# The first match wins, and no match gets 407. `politegate client add NAME >> this file` adds a team with a password.
# An entry may also have its own identity, purposes, mode, scope and payments.
clients:
#   - name: pricing
#     from: [10.1.0.0/16]
#     rate: 50/s
#     purposes: [tdm]
#     identity: {note: price index, contact: pricing@acme.example}
