PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test chaos lint bench lock docs contract baseline check-deploy chromium kcat jq bwrap proxychains4 postgresql

demo: .venv/installed
	$(BIN)/rematch demo

# Two files at a time, each worker on its own stack: the tests mostly wait, for leases and restarts.
test: .venv/installed .venv/hayhooks/installed chromium kcat jq bwrap proxychains4
	$(BIN)/python -m compileall -q services shared
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

chaos: .venv/installed postgresql
	$(BIN)/pytest tests/chaos -v -m '' --seeds 1-50 $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python -m tests.benchmarks.workloads $(ARGS)

docs: .venv/installed
	$(BIN)/python -m tools.reference.publish

contract: .venv/installed
	$(BIN)/python -m tools.contract.publish

# Records what this version promises to later ones: schemas, a log and a backup. It never overwrites a release.
baseline: contract
	$(BIN)/pytest -q tests/contract/record.py tests/upgrade/record.py

# Needs helm and promtool.
check-deploy: .venv/kubernetes/installed jq
	PATH="$(CURDIR)/.venv/kubernetes/bin:$$PATH" tests/deploy/check.sh

# Needs uv. The lock holds names and versions only.
lock:
	uv pip compile -q --universal --python-version 3.11 --extra dev --no-header --no-annotate pyproject.toml -o requirements.lock

.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@

# The dependencies of a real Hayhooks server, and of the Kubernetes schemas, stay apart from ours.
.venv/hayhooks/installed: tests/hayhooks/requirements.txt
.venv/kubernetes/installed: tests/deploy/requirements.txt
.venv/hayhooks/installed .venv/kubernetes/installed: | .venv/installed
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $^
	touch $@

# The tests use these programs from PATH. Failing that, Debian's for root, and else OTHERWISE.
PACKAGE = $@
bwrap: PACKAGE = bubblewrap
OTHERWISE = echo "Install $(PACKAGE) first." >&2; exit 1
chromium: OTHERWISE = $(BIN)/playwright install chromium
chromium kcat jq bwrap proxychains4: .venv/installed
	@command -v $@ >/dev/null || if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; \
		then apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $(PACKAGE) >/dev/null; \
		else $(OTHERWISE); fi

# The wheel's PostgreSQL has no TLS, so that test runs the system's.
postgresql:
	@command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || \
		if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; \
		then apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq postgresql >/dev/null; \
		else echo "Install PostgreSQL's server, and put its initdb on PATH." >&2; exit 1; fi
