# A thin front for Meson. Each target first installs the Debian packages that it lacks.

BUILD ?= build
# The system's Python is the one that sees Debian's pytest.
PYTHON ?= /usr/bin/python3
MESON_FLAGS ?=
PYTEST_FLAGS ?=

C_FILES = $(shell find src guest tests -name '*.[ch]')
SHELL_FILES = .ci/run $(shell find scripts src examples -name '*.sh')
export RAMET = $(abspath $(BUILD))/ramet

.PHONY: all demo test test-unit test-e2e bench lint format clean

all:
	@scripts/install-packages.sh build run
	@test -f $(BUILD)/build.ninja || meson setup $(MESON_FLAGS) $(BUILD)
	@ninja -C $(BUILD)

demo: all
	@examples/demo.sh

test: test-unit test-e2e

test-unit:
	@scripts/install-packages.sh build run test
	@test -f $(BUILD)/sanitize/build.ninja || meson setup $(MESON_FLAGS) -Dtests=true \
		-Db_sanitize=address,undefined -Doptimization=1 $(BUILD)/sanitize
	@meson test -C $(BUILD)/sanitize --print-errorlogs

test-e2e: all
	@scripts/install-packages.sh test
	$(PYTHON) -m pytest -n 2 tests/e2e $(PYTEST_FLAGS)

bench: all
	@scripts/install-packages.sh test
	$(PYTHON) bench/main.py

# ruff is not in Debian 12: pipx install ruff
lint:
	@scripts/install-packages.sh build test lint
	@test -f $(BUILD)/lint/build.ninja || meson setup -Dtests=true -Dwerror=true $(BUILD)/lint
	ninja -C $(BUILD)/lint
	clang-format --dry-run --Werror $(C_FILES)
	printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P "$$(nproc)" -n 4 clang-tidy --quiet -p $(BUILD)/lint
	shellcheck $(SHELL_FILES)
	ruff check .
	ruff format --check .
	mypy

format:
	clang-format -i $(C_FILES)
	ruff format .

clean:
	rm -rf $(BUILD)
