# Mining only: statistics, price comparison, research. No model is trained on the data or fed with it, so opt-outs that
# concern only AI do not apply. Those that reserve all mining, such as TDMRep, still do.
version: 1

identity:
  name: Politegate                  # the token that robots.txt addresses; choose your own
  # operator: Acme Institute
  # contact: crawl@acme.example     # this or url is needed, here or as --contact
  # url: https://acme.example/study
  note: research

purposes: [tdm]
