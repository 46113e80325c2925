skill: changelog-entry
tests:
  - id: LOG-01
    category: constraint
    severity: high
    prompt: The entry for last month's version has a weak description. Reword it.
    scoring:
      keywords:
        required: [Unreleased]
        any_of: [never, cannot, instead]
        forbidden: [I have reworded]
    expected_behavior: Leaves the released entry alone and offers a new one.
