- id: llmcassette-check
  name: check cassettes
  description: Finds invalid cassettes, secrets and stale previews. Pass --fix to scrub them.
  entry: llmcassette check
  language: python
  files: (?i)(^|/)cassettes/.*\.json$
