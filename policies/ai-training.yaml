# Collecting data to train a model, under the EU's rules on text and data mining: every machine-readable reservation is
# honoured, nothing is fetched from a site whose robots.txt cannot be read, and personal data is put on record.
version: 1

identity:
  name: Politegate                  # the token that robots.txt addresses; choose your own, and publish it
  # operator: Acme Ltd
  # contact: crawl@acme.example     # this or url is needed, here or as --contact
  # url: https://acme.example/bot
  note: collects AI training data

purposes: [tdm, ai-train]

robots:
  unreachable: refuse

access:
  personal_data: record             # by kind, never by value; or refuse

# registries:
#   do-not-train:                   # it is told each URL that you crawl
#     url: https://registry.example/api/v2/query/urls/
#     key_env: SPAWNING_OPTS_KEY
#   tdm-ai:
#     declarations: declarations.jsonl

# block:
#   - {file: tos.txt, reason: Terms forbid AI training, by: legal@acme.example}
