# Copy to .github/workflows/, and set SOURCE_OF_REMATCH and EXPERIMENT.
name: Rematch

on:
  pull_request:
  push:
    branches: [main]    # What is cached on the default branch, every pull request can use.

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: rematch-${{ github.ref }}
  cancel-in-progress: true

env:
  SOURCE_OF_REMATCH: git+https://github.com/OWNER/rematch@COMMIT
  EXPERIMENT: evals/experiment.yaml
  BASE_COMMIT: ${{ github.event.pull_request.base.sha || github.event.before }}

jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0    # The Baseline runs from the base commit.
          persist-credentials: false

      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      - name: Install
        # Add what your pipeline and your metrics import.
        run: pip install "rematch-eval @ $SOURCE_OF_REMATCH"

      # Restoring and saving are separate steps, since actions/cache saves nothing when a gate fails the job.
      - name: Restore Kafka
        id: kafka
        uses: actions/cache/restore@v4
        with:
          path: ~/.cache/rematch
          key: rematch-kafka-${{ env.SOURCE_OF_REMATCH }}

      - name: Start Rematch
        run: rematch up > /dev/null    # Its sign-in link stays out of the log.

      - name: Save Kafka
        if: steps.kafka.outputs.cache-hit != 'true'
        uses: actions/cache/save@v4
        with:
          path: ~/.cache/rematch
          key: ${{ steps.kafka.outputs.cache-primary-key }}

      # A cache cannot be changed, so each run saves a new one. The base commit's is restored, or else the newest.
      - name: Restore earlier conversations
        id: conversations
        uses: actions/cache/restore@v4
        with:
          path: conversations.gz
          key: rematch-conversations-${{ github.sha }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: |
            rematch-conversations-${{ env.BASE_COMMIT }}-
            rematch-conversations-

      - name: Reuse earlier conversations
        if: hashFiles('conversations.gz') != ''
        continue-on-error: true    # A bundle that cannot be read only means that the Baseline is replayed.
        run: rematch unbundle conversations.gz

      - name: Compare
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: >-
          rematch compare "$EXPERIMENT" --base "$BASE_COMMIT" --head HEAD --json
          --report report.md --report report.xml --report report.html > results.json

      # Both sides: the Candidate of a push to main is the Baseline of the next pull requests.
      - name: Bundle the conversations
        if: ${{ !cancelled() && hashFiles('report.md') != '' }}
        run: |
          id=$(python -c 'import json, sys; print(json.load(sys.stdin)["id"])' < results.json)
          rematch bundle "$id" conversations.gz

      - name: Save the conversations
        if: ${{ !cancelled() && hashFiles('report.md') != '' }}
        uses: actions/cache/save@v4
        with:
          path: conversations.gz
          key: ${{ steps.conversations.outputs.cache-primary-key }}

      - name: Show the report
        if: ${{ !cancelled() && hashFiles('report.md') != '' }}
        run: cat report.md >> "$GITHUB_STEP_SUMMARY"

      - name: Comment on the pull request
        # A fork's token cannot comment.
        if: >-
          ${{ !cancelled() && hashFiles('report.md') != ''
          && github.event.pull_request.head.repo.full_name == github.repository }}
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
        # All workflows comment from one account, so a mark tells which comment is ours to edit.
        run: |
          issues="repos/$GITHUB_REPOSITORY/issues"
          { echo '<!-- rematch -->'; cat report.md; } > comment.md
          ours='.[] | select(.user.type == "Bot" and (.body | startswith("<!-- rematch -->"))) | .id'
          id=$(gh api --paginate "$issues/$PULL_REQUEST/comments" --jq "$ours" | tail -n 1)
          if [ -n "$id" ]; then
            gh api --silent --method PATCH "$issues/comments/$id" --field body=@comment.md
          else
            gh api --silent "$issues/$PULL_REQUEST/comments" --field body=@comment.md
          fi

      - name: Keep the reports
        if: ${{ !cancelled() && hashFiles('report.md') != '' }}
        uses: actions/upload-artifact@v4
        with:
          name: rematch
          path: |
            report.html
            report.xml
            results.json
