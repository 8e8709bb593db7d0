JOBS ?= $(shell nproc)
# Python environments are large, so they stay outside the checkout, where clones share them.
ENVIRONMENTS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/weft
LINTERS := $(ENVIRONMENTS)/linters
TESTERS := $(ENVIRONMENTS)/tests
PACKAGERS := $(ENVIRONMENTS)/packaging
WITH_PYTHON = -DWEFT_PYTHON=ON -DPython_EXECUTABLE=$(TESTERS)/bin/python
# The Python of `make conformance` and `make bench`. Name your own to spare the download of PyTorch.
PYTHON ?= $(ENVIRONMENTS)/peers/bin/python
HAS_CUDA = grep -q "^build weft_cuda:" build/build.ninja

.PHONY: all configure run test test-asan test-tsan fuzz lint conformance bench bench-net reference clean
.PHONY: python wheel deb test-install test-slurm cuda gpu-bundle test-gpu

all: configure
	cmake --build --preset release -j $(JOBS) --target weft
# nvcc is slow, so only a machine with NVIDIA's driver waits for it.
	@if [ -e /dev/nvidiactl ] && $(HAS_CUDA); then cmake --build --preset release -j $(JOBS) --target weft_cuda; fi

cuda: all
	@$(HAS_CUDA) || { cmake --preset release | grep 'CUDA module' >&2; exit 2; }
	cmake --build --preset release -j $(JOBS) --target weft_cuda

configure:
	@scripts/install-packages build
	@cmake --preset release --log-level=WARNING $(CMAKE_FLAGS) >/dev/null

run: all
	rm -rf runs/demo
	build/weft train examples/demo.toml
	build/weft generate --model runs/demo/model --prompt "/// The " --tokens 300 --temperature 0.6

# The package, to import from build/python.
python: $(TESTERS)/bin/python
	@scripts/install-packages extension
	@$(MAKE) --no-print-directory configure CMAKE_FLAGS="$(CMAKE_FLAGS) $(WITH_PYTHON)"
	cmake --build --preset release -j $(JOBS) --target weft_python

test: python
	@scripts/install-packages browser || echo "Without a browser, the report's page is not tested." >&2
	cmake --build --preset release -j $(JOBS)
	ctest --preset release -j $(JOBS)

gpu-bundle: cuda
	cmake --build --preset release -j $(JOBS) --target cuda_tests cuda_job_tests
	scripts/make-gpu-bundle build dist/gpu-bundle

test-gpu: gpu-bundle
	dist/gpu-bundle/run runs/gpu $(GPU_FLAGS)

# Those that fit into CI's time. Any folder of tests/ may be named; `cli` runs the whole program.
ASAN_TESTS ?= base checkpoint compile cuda data device fuzz graph hub runtime sharding transfer
test-asan:
	@scripts/install-packages build sanitize
	@cmake --preset asan --log-level=WARNING >/dev/null
	cmake --build --preset asan -j $(JOBS) --target weft $(ASAN_TESTS:%=%_tests)
	ctest --preset asan -j $(JOBS) -L "^($$(echo $(ASAN_TESTS) | tr ' ' '|'))_tests"
	scripts/short-runs build-asan/weft

test-tsan:
	@scripts/install-packages build sanitize
	@cmake --preset tsan --log-level=WARNING >/dev/null
	cmake --build --preset tsan -j $(JOBS) --target thread_tests
	ctest --preset tsan -j $(JOBS) -L thread_tests

# The CPU kernels on AArch64, under qemu.
ARM_SYSROOT := $(ENVIRONMENTS)/arm64
.PHONY: test-neon
test-neon:
	@scripts/install-packages build arm
	@test -d $(ARM_SYSROOT) || scripts/arm-sysroot $(ARM_SYSROOT)
	@cmake --preset arm --log-level=WARNING -DCMAKE_SYSROOT=$(ARM_SYSROOT) >/dev/null
	cmake --build --preset arm -j $(JOBS) --target device_tests
	ctest --preset arm -j $(JOBS) -L device_tests

wheel: $(PACKAGERS)/bin/python
	@scripts/install-packages build extension
	rm -rf build-wheel/plain
	$(PACKAGERS)/bin/python -m build --wheel --outdir build-wheel/plain -Cbuild-dir=build-wheel
	PATH="$(PACKAGERS)/bin:$$PATH" auditwheel repair $(foreach name,mpi cublasLt cudnn nccl,--exclude 'lib$(name).so*') --wheel-dir dist build-wheel/plain/*.whl
	$(PACKAGERS)/bin/python scripts/add-wheel-licences.py dist/*.whl

deb: all
	@scripts/install-packages deb
	@if $(HAS_CUDA); then cmake --build --preset release -j $(JOBS) --target weft_cuda; fi
	cd build && cpack
	mkdir -p dist && mv build/*.deb dist

test-install:
	scripts/test-install

test-slurm: all
	@scripts/install-packages slurm
	scripts/test-slurm

FUZZ_SECONDS ?= 300
fuzz:
	@scripts/install-packages build sanitize
	@cmake --preset asan --log-level=WARNING >/dev/null
	cmake --build --preset asan -j $(JOBS) --target fuzzer
	JOBS=$(JOBS) scripts/fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

lint: $(LINTERS)/bin/python
	@scripts/install-packages build bench lint extension
	find src tests bench examples python -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh' | xargs clang-format-14 --dry-run --Werror
	$(LINTERS)/bin/ruff check .
	$(LINTERS)/bin/ruff format --check .
	$(LINTERS)/bin/mypy
	@cmake --preset lint >/dev/null
	run-clang-tidy-14 -p build-lint -quiet -j $(JOBS) -config "$$(cat .clang-tidy)"

conformance: python $(filter $(ENVIRONMENTS)/%,$(PYTHON))
	PYTHONPATH=$(CURDIR)/build/python $(PYTHON) -m pytest tests/conformance

bench bench-net: CMAKE_FLAGS += -DWEFT_BENCH=ON
bench: python $(filter $(ENVIRONMENTS)/%,$(PYTHON))
	@scripts/install-packages bench
	$(MAKE) all CMAKE_FLAGS="$(CMAKE_FLAGS)"
	cmake --build --preset release -j $(JOBS) --target bench_matmul bench_ops bench_transfer bench_fusion
	build/bench/bench_matmul
	$(PYTHON) bench/fusion.py
	$(PYTHON) bench/transfer.py
	$(PYTHON) bench/train.py tiny long moe smol gpt2
	PYTHONPATH=$(CURDIR)/build/python $(PYTHON) bench/tasks.py
	$(PYTHON) bench/generate.py

bench-net:
	@scripts/install-packages bench
	$(MAKE) configure CMAKE_FLAGS="$(CMAKE_FLAGS)"
	cmake --build --preset release -j $(JOBS) --target bench_net

reference: all
	build/weft --reference > docs/reference.md
	build/weft --python-types > python/weft/_options.py

clean:
	rm -rf build build-asan build-tsan build-lint build-arm build-wheel dist

$(ENVIRONMENTS)/%/bin/python: scripts/%.txt
	@scripts/install-packages python
	rm -rf $(ENVIRONMENTS)/$*
	python3 -m venv --copies $(ENVIRONMENTS)/$*
	$@ -m pip install --quiet -r $< || { rm -rf $(ENVIRONMENTS)/$*; exit 1; }
