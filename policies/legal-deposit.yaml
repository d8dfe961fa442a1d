# A legal-deposit library's web harvest. docs/legal-deposit.md explains each choice.
# Put your library's name, addresses and seeds in place of the examples.
version: 1

identity:
  name: LegalDepositHarvester       # the token that robots.txt addresses
  operator: Example National Library
  note: Example National Library, legal deposit harvesting
  url: https://library.example/legal-deposit  # how to reach the library, and the terms of the regulation
  contact: web-archive@library.example

purposes: [archive]

scope:
  seeds: ["https://publisher.example/"]       # or seeds_file: seeds.txt
  linked_only: true                 # nothing that the public site does not link to
  revisit: 182d                     # twice a year
  # harvest: 2027-spring            # name each harvest, and one that is interrupted can start again

pace:
  interval: 5s
  concurrency: 1

access:                             # only what is public and free
  credentials: refuse
  paywalls: refuse
  challenges: refuse
  cookies: strip
