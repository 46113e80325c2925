# Copy to .github/workflows/evals.yml. Put this project's git address and one of its commits in SOURCE,
# and add the secret ANTHROPIC_API_KEY. SOURCE is set here because a pull request from a fork gets no `vars`.
name: evals
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
  actions: read # To fetch main's report.
env:
  SOURCE: git+GIT_URL@COMMIT

jobs:
  # Needs no secret, so it also runs for forks.
  offline:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - run: pipx install --python python3.15 "$SOURCE"
      - run: skill-eval check .
      - if: hashFiles('recorded/**') != ''
        run: skill-eval grade evals --outputs recorded --markdown "$GITHUB_STEP_SUMMARY"

  # Forks and Dependabot get no secret, so this is skipped for them.
  live:
    needs: offline
    if: >-
      github.event_name == 'push' ||
      (github.event.pull_request.head.repo.full_name == github.repository && github.actor != 'dependabot[bot]')
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - run: pipx install --python python3.15 "$SOURCE" && npm install --global @anthropic-ai/claude-code

      - name: Fetch the report of main's last successful run
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          runs=$(gh run list --workflow "$GITHUB_WORKFLOW" --branch main --event push --status success \
            --limit 10 --json databaseId --jq '.[].databaseId')
          for run in $runs; do
            if gh run download "$run" --name report --dir "$RUNNER_TEMP/main"; then break; fi
          done

      # With main's report, only a regression fails the job. Until there is one, any failure does.
      - name: Run the evals
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: |
          gate=()
          if [ -s "$RUNNER_TEMP/main/report.json" ]; then gate=(--baseline "$RUNNER_TEMP/main/report.json"); fi
          skill-eval --cli "claude -p" evals "${gate[@]}" --max-cost 5 --label "$GITHUB_REF_NAME" \
            --markdown "$GITHUB_STEP_SUMMARY" --html "$RUNNER_TEMP/report/report.html"

      # `report` exits as the run did, and the step above has already said so.
      - name: Write the JSON report
        if: ${{ !cancelled() }}
        run: skill-eval report --json > "$RUNNER_TEMP/report/report.json" || test -s "$RUNNER_TEMP/report/report.json"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v5
        with:
          name: report
          path: ${{ runner.temp }}/report
