# A thin front for CMake and the scripts in scripts/.
#
#   make           build build/apus and the libraries
#   make run       install what is missing, build, and serve MODEL with ARGS
#   make install   copy them and their files to PREFIX, under DESTDIR
#   make package   make a .deb and a tarball in build/packages
#   make test      set up and run every test, plain and under sanitizers
#   make test-gpu  run the GPU's tests on a real card, and then under compute-sanitizer
#   make test-agents
#                  run Claude Code and Codex against a scripted server
#   make fuzz      fuzz each parser, or those in TARGETS, for FUZZ_SECONDS
#   make screenshot
#                  remake the README's picture of the web page
#   make lint      check formatting, and run clang-tidy, ruff and mypy
#   make format    rewrite the sources in the project's format
#   make clean     remove build/

MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
ARGS ?=
PREFIX ?= /usr/local
DESTDIR ?=

FUZZ_SECONDS = 600
TARGETS =

# Folders of other people's files. The tests that read one are skipped without it.
TEMPLATES =
CONFIGS =
VOCABS =

# With ON, the tests and the linters fail without nvcc.
CUDA = AUTO

OUTSIDE = --templates="$(TEMPLATES)" --configs="$(CONFIGS)" --vocabs="$(VOCABS)"
CHECKED = -DAPUS_TESTS=ON -DAPUS_WERROR=ON

.PHONY: all run install package test test-gpu test-agents fuzz screenshot lint format clean
.NOTPARALLEL:

all:
	@scripts/configure.sh build
	@cmake --build build --parallel "$$(nproc)" --target installed_files

run:
	@scripts/install-packages.sh build
	@$(MAKE) --no-print-directory all
	exec build/apus serve --model "$(MODEL:~/%=$(HOME)/%)" $(ARGS)

install: all
	DESTDIR="$(DESTDIR)" cmake --install build --prefix "$(PREFIX:~/%=$(HOME)/%)"

package:
	@scripts/install-packages.sh build package
	@$(MAKE) --no-print-directory all
	cpack --config build/CPackConfig.cmake

test:
	@scripts/install-packages.sh build test
	@scripts/make-venv.sh
	scripts/configure.sh build $(CHECKED) -DAPUS_CUDA=$(CUDA)
	scripts/test.sh build $(OUTSIDE) --large
	scripts/configure.sh build/sanitized $(CHECKED) -DAPUS_CUDA=OFF -DAPUS_SANITIZE=address,undefined
	scripts/test.sh build/sanitized $(OUTSIDE)
	scripts/configure.sh build/threaded $(CHECKED) -DAPUS_CUDA=OFF -DAPUS_SANITIZE=thread \
		-DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS="-O1 -g1"
	scripts/test-threads.sh build/threaded
	@card=$$(build/tests/gpu/find_card) || \
		echo "The GPU's tests ran on the emulator, and were skipped on a real card: $$card"

test-gpu:
	@scripts/install-packages.sh build test
	@scripts/make-venv.sh
	scripts/configure.sh build $(CHECKED) -DAPUS_CUDA=$(CUDA)
	cmake --build build --parallel "$$(nproc)"
	scripts/test-gpu.sh build

test-agents:
	@scripts/install-packages.sh build test agents
	@scripts/make-venv.sh
	scripts/configure.sh build $(CHECKED) -DAPUS_CUDA=$(CUDA)
	cmake --build build --parallel "$$(nproc)" --target apus apus_scripted
	scripts/test-agents.sh build

fuzz:
	@scripts/install-packages.sh build test fuzz
	scripts/configure.sh build/fuzz -DAPUS_TESTS=ON -DAPUS_CUDA=OFF -DAPUS_FUZZ=ON \
		-DAPUS_SANITIZE=address,undefined -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ \
		-DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS="-O1 -g1"
	scripts/fuzz.sh build/fuzz $(FUZZ_SECONDS) $(TARGETS)

screenshot:
	@scripts/install-packages.sh build test
	@scripts/make-venv.sh
	@$(MAKE) --no-print-directory all
	build/venv/bin/python tools/screenshot.py build/apus "$(MODEL:~/%=$(HOME)/%)" docs/web-page.webp

lint format:
	@scripts/install-packages.sh build test lint
	@scripts/make-venv.sh
	@scripts/configure.sh build $(CHECKED) -DAPUS_CUDA=$(CUDA)
	scripts/lint.sh $@

clean:
	rm -rf build
