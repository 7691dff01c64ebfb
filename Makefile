# A thin front for CMake and the scripts in scripts/.
#
#   make          build build/apus
#   make run      install what is missing, build, and serve MODEL with ARGS
#   make test     set up and run every test, plain and under sanitizers
#   make lint     check formatting, and run clang-tidy, ruff and mypy
#   make format   rewrite the sources in the project's format
#   make clean    remove build/

MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
ARGS ?=

# Folders of other people's files. The tests that read one are skipped without it.
TEMPLATES =
CONFIGS =
VOCABS =

OUTSIDE = --templates="$(TEMPLATES)" --configs="$(CONFIGS)" --vocabs="$(VOCABS)"
CHECKED = -DAPUS_TESTS=ON -DAPUS_WERROR=ON

.PHONY: all run test lint format clean
.NOTPARALLEL:

all:
	@scripts/configure.sh build
	@cmake --build build --parallel "$$(nproc)" --target apus

run:
	@scripts/install-packages.sh build
	@$(MAKE) --no-print-directory all
	exec build/apus serve --model "$(MODEL:~/%=$(HOME)/%)" $(ARGS)

test:
	@scripts/install-packages.sh build test
	@scripts/make-venv.sh
	scripts/configure.sh build $(CHECKED)
	scripts/test.sh build $(OUTSIDE)
	scripts/configure.sh build/sanitized $(CHECKED) -DAPUS_SANITIZE=address,undefined
	scripts/test.sh build/sanitized $(OUTSIDE)

lint format:
	@scripts/install-packages.sh build test lint
	@scripts/make-venv.sh
	@scripts/configure.sh build $(CHECKED)
	scripts/lint.sh $@

clean:
	rm -rf build
