PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
HELM ?= helm
DOCKER ?= docker
PLATFORMS ?= linux/amd64,linux/arm64
CHART := manifests/chart
VERSION := $(shell sed -n 's/^version: &version //p' $(CHART)/Chart.yaml)
# A node never pulls a tag that it already has, so each build gets a new one.
TAG := $(VERSION)-$(shell date -u +%Y%m%d-%H%M%S)-$(shell od -An -N3 -tx1 /dev/urandom | tr -d ' ')
# In the environment, so that the isolated build of the package is pinned too.
PINNED := PIP_CONSTRAINT=constraints.txt PIP_BUILD_CONSTRAINT=constraints.txt
# The tests start many processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo dist image test lint format test-node test-reboot test-upgrade test-toolkit test-frameworks test-gpu
.PHONY: bench hook constraints

demo: $(VENV)/.sandbox
	@$(BIN)/cardshare demo

# The wheel and the packaged chart.
dist:
	$(PINNED) $(PYTHON) -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir dist .
	$(HELM) package $(CHART) --destination dist

# Builds and pushes the image, and writes the chart's values for it.
image:
	$(if $(REGISTRY),,$(error say where to push the image, as in: make image REGISTRY=registry.example.com/team))
	$(DOCKER) buildx build --platform $(PLATFORMS) --tag $(REGISTRY)/cardshare:$(TAG) --push $(BUILD_FLAGS) .
	@mkdir -p dist
	@echo 'image: {repository: "$(REGISTRY)/cardshare", tag: "$(TAG)", digest: ""}' > dist/image.yaml
	@echo "Pushed $(REGISTRY)/cardshare:$(TAG). Give helm: --values dist/image.yaml"

# With GOGC, the control planes take twice the memory and a tenth less processor time.
test:
	$(MAKE) --no-print-directory --jobs=2 $(if $(filter 0,$(shell id -u)),node-layers) lint hook tools bytecode
	GOGC=400 $(BIN)/pytest -m "not alone" --numprocesses 4 --dist loadgroup --no-loadscope-reorder
	$(BIN)/pytest -m alone

# What the tests would fetch and build on first use. Here it takes the core that pip and mypy leave idle.
.PHONY: bytecode tools node-base node-layers
# Otherwise every worker compiles the same modules at once. The real run reports any error.
bytecode: hook
	$(BIN)/pytest --collect-only >/dev/null || true

tools: $(VENV)/.dev
	$(BIN)/python -c 'from cardshare.sandbox.tools import kubernetes_tools; kubernetes_tools()'

node-base: | $(BIN)/pip
	PYTHONPATH=webhook $(BIN)/python -m tests.node.images --base

node-layers: node-base hook
	$(BIN)/python -m tests.node.images --layers

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run -Werror $(shell find cudahook tests benchmarks -name '*.[ch]')
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(shell find cudahook tests benchmarks -name '*.[ch]')

test-node: hook
	$(BIN)/pytest tests/node

test-frameworks: hook
	$(BIN)/python -m tests.frameworks.environments
	$(BIN)/pytest tests/frameworks

test-upgrade: hook
	$(BIN)/pytest tests/upgrade

test-reboot: hook
	$(BIN)/pytest tests/reboot

test-toolkit: hook
	$(BIN)/pytest tests/toolkit

test-gpu: hook
	$(PYTHON) -m pytest tests/gpu

bench: hook
	@set -e; for benchmark in $(filter-out benchmarks/packing.py,$(wildcard benchmarks/[!_]*.py)); do \
		$(BIN)/python $$benchmark; echo; done
	$(if $(TRACE),$(BIN)/python benchmarks/packing.py "$(TRACE)" --other-mixes --scheduler,@echo "For packing, set TRACE; see docs/packing.md.")

hook: $(VENV)/.dev
	$(BIN)/python cudahook/build.py

# Pins the newest versions that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/pip install --quiet --upgrade pip '.[dev]'
	build/pins/bin/pip freeze --all --exclude cardshare --exclude setuptools > constraints.txt

# Python 3.11's own pip takes twice as long to install the dependencies.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("cardshare needs Python 3.11 or later; try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --constraint constraints.txt --upgrade pip

$(VENV)/.sandbox $(VENV)/.dev: $(VENV)/.%: pyproject.toml constraints.txt $(CHART)/Chart.yaml | $(BIN)/pip
	$(PINNED) $(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable '.[$*]'
	@touch $@
