# A thin front for Meson. Each target first installs the Debian packages that it lacks.

BUILD ?= build
# The system's Python is the one that sees Debian's pytest.
PYTHON ?= /usr/bin/python3
MESON_FLAGS ?=
PYTEST_FLAGS ?=
BENCH_FLAGS ?=
SOAK_FLAGS ?=
# From 1 to 8. It leaves out the tests of the other shards.
SHARD ?=
# The frameworks to install, such as 'harbor inspect'. The default is all of them.
FRAMEWORKS ?=
PREFIX ?= /usr/local

CLIENTS = $(abspath $(BUILD))/clients
SELECTED = $(SHARD:%=--shard %) $(PYTEST_FLAGS)
CLUSTER_TOOLS = $(abspath $(BUILD))/cluster
C_FILES = $(shell find src guest tests packaging bench -name '*.[ch]')
SHELL_FILES = .ci/run packaging/completion.bash $(shell find packaging scripts src guest tests bench examples -name '*.sh')
# A quarter of the analyzer's default budget for each function, which keeps CI within its time.
TIDY_FLAGS ?= $(addprefix --extra-arg=,-Xclang -analyzer-config -Xclang max-nodes=56000)
export PATH := $(abspath $(BUILD))/tools/bin:$(abspath $(BUILD))/tools/node_modules/.bin:$(PATH):$(CLUSTER_TOOLS)/bin
export RAMET = $(abspath $(BUILD))/ramet
export RAMET_TEST_FRAMEWORKS = $(abspath $(BUILD))/frameworks

.PHONY: all install uninstall deb demo sanitized test test-all test-unit test-e2e test-sanitized
.PHONY: test-clients test-cluster cluster-tools test-kvm test-threads soak fuzz clients bench bench-kvm lint format clean
.PHONY: frameworks test-frameworks

all:
	@scripts/install-packages.sh build run
	@test -f $(BUILD)/build.ninja || meson setup $(MESON_FLAGS) $(BUILD)
	@ninja -C $(BUILD)

# A shell leaves the tilde of PREFIX=~/.local alone, unless it is bash.
install uninstall: export RAMET_PREFIX = $(if $(filter ~/%,$(PREFIX)),$(HOME)$(PREFIX:~%=%),$(PREFIX))
install: all
install uninstall:
	@packaging/install.sh $@ $(BUILD) "$$RAMET_PREFIX"

deb: all
	@scripts/install-packages.sh deb
	@packaging/deb.sh $(BUILD)

demo: all
	@examples/demo.sh

sanitized:
	@scripts/install-packages.sh build run test
	@test -f $(BUILD)/sanitize/build.ninja || meson setup $(MESON_FLAGS) -Dtests=true \
		-Db_sanitize=address,undefined -Doptimization=1 $(BUILD)/sanitize
	@ninja -C $(BUILD)/sanitize ramet

test: all test-unit
	$(PYTHON) -m pytest -n 2 tests/e2e -m 'not long and not shard' $(PYTEST_FLAGS)

test-all:
	$(MAKE) -j1 test-unit test-sanitized test-clients test-frameworks test-cluster test-threads soak fuzz
	$(MAKE) test-kvm PYTEST_FLAGS='-m core'

test-unit: sanitized
	@meson test -C $(BUILD)/sanitize --print-errorlogs

test-e2e: all
	@scripts/install-packages.sh test
	$(PYTHON) -m pytest -n 2 tests/e2e $(SELECTED)

test-sanitized: sanitized
	RAMET=$(abspath $(BUILD))/sanitize/ramet $(PYTHON) -m pytest -n 2 tests/e2e $(SELECTED)

clients:
	@scripts/install-packages.sh clients
	@scripts/install-clients.sh $(CLIENTS)

test-clients: all clients
	@scripts/install-packages.sh browser
	$(CLIENTS)/bin/python -m pytest -n 2 tests/clients $(SELECTED)

frameworks:
	@scripts/install-packages.sh test clients
	@scripts/install-frameworks.sh $(RAMET_TEST_FRAMEWORKS) $(FRAMEWORKS)

test-frameworks: all frameworks
	$(PYTHON) -m pytest -n 2 tests/frameworks $(SELECTED)

cluster-tools:
	@scripts/install-packages.sh test cluster
	@scripts/install-cluster-tools.sh $(CLUSTER_TOOLS)

test-cluster: all clients cluster-tools
	$(CLIENTS)/bin/python -m pytest tests/cluster $(SELECTED)

test-kvm: all
	@scripts/install-packages.sh test
	tests/kvm/run.sh $(PYTHON) -m pytest tests/e2e $(SELECTED)

test-threads: all
	@scripts/install-packages.sh test
	PYTHON=$(PYTHON) tests/soak/threads.sh $(BUILD) $(PYTEST_FLAGS)

soak: all
	@scripts/install-packages.sh test
	$(PYTHON) -m pytest -s tests/soak $(SOAK_FLAGS)

fuzz:
	@scripts/install-packages.sh build fuzz
	tests/fuzz/run.sh $(BUILD)/fuzz $(FUZZ_TARGETS)

bench: all clients cluster-tools frameworks
	@scripts/install-packages.sh test
	PYTHONPATH=tests/support $(CLIENTS)/bin/python bench/main.py $(BENCH_FLAGS)

bench-kvm: all clients
	@scripts/install-packages.sh test
	tests/kvm/run.sh env PYTHONPATH=tests/support $(CLIENTS)/bin/python bench/main.py --backend-only $(BENCH_FLAGS)

lint: clients
	@scripts/install-packages.sh build test lint
	@scripts/install-linters.sh $(BUILD)/tools
	@test -f $(BUILD)/lint/build.ninja || meson setup -Dtests=true -Dwerror=true \
		-Doptimization=0 -Ddebug=false $(BUILD)/lint
	ninja -C $(BUILD)/lint
	$(PYTHON) scripts/check-layout.py $(BUILD)/lint
	clang-format --dry-run --Werror $(C_FILES)
	printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P "$$(nproc)" -n 4 clang-tidy --quiet -p $(BUILD)/lint $(TIDY_FLAGS)
	shellcheck $(SHELL_FILES)
	ruff check .
	ruff format --check .
	mypy --python-executable $(CLIENTS)/bin/python
	@scripts/install-frameworks.sh $(RAMET_TEST_FRAMEWORKS) harbor inspect
	$(RAMET_TEST_FRAMEWORKS)/harbor/bin/mypy --follow-untyped-imports python/ramet/harbor.py python/ramet/e2b.py
	$(RAMET_TEST_FRAMEWORKS)/inspect/bin/mypy python/ramet/inspect.py
	mypy --python-version 3.9 guest/runtimes/python/*.py guest/runtimes/python/*.pyi guest/runtimes/audit
	mypy --python-version 3.11 --ignore-missing-imports --allow-subclassing-any --allow-untyped-calls \
		guest/runtimes/interpreter
	NODE_PATH=$(BUILD)/tools/node_modules eslint .
	tsc --typeRoots $(BUILD)/tools/node_modules/@types
	tsc --project ui
	prettier --check ui

format:
	clang-format -i $(C_FILES)
	prettier --write ui
	ruff format .

clean:
	rm -rf $(BUILD)
