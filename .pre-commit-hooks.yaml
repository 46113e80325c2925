- id: skill-eval-check
  name: skill-eval check
  description: Find broken and weak evals without calling an agent.
  entry: skill-eval check
  language: python
  language_version: python3.15
  always_run: true  # A commit that only deletes a file can break a case too.
  pass_filenames: false
