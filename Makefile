# Everything is installed into .env/ and built in build/. See docs/building.md.

PYTHON ?= python3
JOBS ?= $(shell nproc)
MACHINE := $(shell uname -m)
WHEEL_MACHINES ?= x86_64 aarch64
WHEEL_PYTHONS ?= 3.12

BUILD_BIN := .env/build/bin
LINT_BIN := .env/lint/bin
CMAKE := $(BUILD_BIN)/cmake
PACKAGE_PATH := PYTHONPATH=$(CURDIR)/build/release/python
RUN_PYTHON := $(PACKAGE_PATH) .env/python/bin/python
# A framework's wheel would load the system's C++ library, which can be too old for our compiler.
python_in = $(PACKAGE_PATH) LD_PRELOAD=$(CURDIR)/.env/build/lib/libstdc++.so.6 .env/$(1)/bin/python

# The machine's CUDA toolkit, or else the one that `make cuda-toolkit` installs.
SYSTEM_NVCC := $(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))
NVCC := $(or $(SYSTEM_NVCC),$(CURDIR)/.env/cuda/bin/nvcc)
CUDA_ROOT = $(shell dirname $$(realpath -m $(NVCC)))/..
WITH_NVCC := PATH=$$PATH:$(dir $(NVCC))
HAS_GPU = $(shell nvidia-smi --list-gpus 2>/dev/null | grep -c ^GPU | grep -v ^0)

sources = $(wildcard $(shell git ls-files --cached --others --exclude-standard $(1)))
CXX_FILES = $(call sources,'*.h' '*.c' '*.cc' '*.cuh' '*.cu')
FILES = $(call sources,'*.c' '*.cc' '*.cu')

.NOTPARALLEL:
.PHONY: demo bench build build-for-timing test test-release test-asan test-asan-quick test-tsan test-python test-models test-examples test-install \
        test-frameworks test-paddle test-mxnet test-ray bench-frameworks mxnet-extension \
        test-endurance test-clang wheels test-wheels test-import-orders \
        test-cuda cuda-toolkit test-arm test-arm-quick arm-loops lint lint-tools tidy format clean

demo: build-for-timing
	build/release/bench/ranvier-bench bench/suites/conv/resnet18.txt
	$(RUN_PYTHON) tools/time_models.py --models resnet18

bench: build-for-timing
	build/release/bench/ranvier-bench --json bench/suites/*/*.txt > build/results.json
	$(RUN_PYTHON) tools/plot.py build/results.json
	$(RUN_PYTHON) tools/time_models.py
	$(RUN_PYTHON) tools/time_onnx.py

build-for-timing: configure-release
	$(CMAKE) --build build/release --parallel $(JOBS) --target ranvier-bench ranvier_python ranvier_onnxruntime

build: build-release

test: test-cuda test-release test-python test-examples test-asan-quick test-tsan test-arm-quick test-install

test-release test-asan test-asan-quick test-tsan: test-%: build-%
	$(BUILD_BIN)/ctest --preset $* --parallel $(JOBS)

# The toolkit comes first, so that the one release build has the back end.
test-cuda: cuda-toolkit build
	$(if $(HAS_GPU),$(if $(CUDA_PYTHON),,$(MAKE) --no-print-directory .env/gpu/complete))
	$(WITH_NVCC) $(call python_in,python) tools/check_cuda.py build/release --jobs $(JOBS) \
	  --python $(or $(CUDA_PYTHON),.env/gpu/bin/python)

cuda-toolkit: $(if $(SYSTEM_NVCC),,.env/cuda/installed)

test-python: build
	$(WITH_NVCC) $(RUN_PYTHON) -m pytest

test-models: build
	$(RUN_PYTHON) -m pytest -m slow

# It takes 9 GiB and a quarter of an hour.
test-endurance: configure-release
	$(CMAKE) --build build/release --parallel $(JOBS) --target ranvier_endurance_tests
	build/release/tests/ranvier_endurance_tests

test-examples: build
	build/release/examples/convolution
	build/release/examples/c_api
	build/release/examples/openmp_host
	$(RUN_PYTHON) examples/resnet18.py
	$(RUN_PYTHON) examples/onnx_session.py build/example.onnx
	build/release/examples/onnxruntime_client build/release/python/ranvier/libranvier_onnxruntime.so build/example.onnx

test-install: build
	tests/install/check.sh

test-clang: build-clang
	$(BUILD_BIN)/ctest --preset clang --parallel $(JOBS)

WHEELS := $(foreach machine,$(WHEEL_MACHINES),$(addsuffix -$(machine),$(WHEEL_PYTHONS)))
WHEEL_TOOLS := .env/wheels/installed .env/onnxruntime/installed \
  $(patsubst %,.env/cpython-%/installed,$(WHEELS) $(addsuffix -x86_64,$(WHEEL_PYTHONS)))

# The source distribution gives every file one date, so no earlier build can be reused.
wheels: $(WHEEL_TOOLS)
	rm -rf build/wheels && mkdir -p build/wheels/source
	.env/wheels/bin/python -m build --sdist --outdir build/wheels/dist
	tar --extract --file build/wheels/dist/*.tar.gz --strip-components=1 --directory build/wheels/source
	$(foreach wheel,$(WHEELS),tools/build_wheel.sh build/wheels $(subst -, ,$(wheel)) &&) ls build/wheels/dist

test-wheels: $(WHEEL_TOOLS)
	$(foreach wheel,$(WHEELS),tests/install/check_wheel.sh build/wheels/dist $(subst -, ,$(wheel)) &&) true

test-import-orders: $(WHEEL_TOOLS)
	tests/install/check_import_orders.sh build/wheels/dist $(firstword $(WHEEL_PYTHONS))

test-frameworks: test-paddle test-mxnet

test-paddle test-mxnet test-ray: test-%: build .env/%/complete
	$(call python_in,$*) -m pytest --confcutdir=python/tests/frameworks python/tests/frameworks/test_$*.py

bench-frameworks: build .env/paddle/complete mxnet-extension
	$(call python_in,paddle) tools/time_paddle.py
	$(call python_in,mxnet) tools/time_mxnet.py

# MXNet needs an older Python. Its extension goes beside the other, and links the same library.
test-mxnet: mxnet-extension
mxnet-extension: build .env/mxnet/complete
	PATH=$(CURDIR)/$(BUILD_BIN):$$PATH CXX=g++ cmake -S python/tests/frameworks -B build/mxnet -G Ninja \
	  -DPython_EXECUTABLE=$(CURDIR)/.env/mxnet/bin/python --log-level=WARNING
	$(CMAKE) --build build/mxnet --parallel $(JOBS)

ifeq ($(MACHINE),aarch64)
test-arm test-arm-quick: test-release
else
test-arm: arm-loops $(addprefix emulate-,neon sve-256 sve2-128 sve2-512)
test-arm-quick: arm-loops emulate-quick
endif

ARM_PRESET := $(if $(filter aarch64,$(MACHINE)),release,aarch64)
arm-loops: build-$(ARM_PRESET) .env/lint/installed
	$(PYTHON) tools/arm_loops.py build/$(ARM_PRESET) $(LINT_BIN)

emulate-%: build-aarch64
	$(BUILD_BIN)/ctest --preset arm-$* --parallel $(JOBS)

.PHONY: fuzz
fuzz: configure-release
	$(CMAKE) --build build/release --parallel $(JOBS) --target ranvier_tests
	RANVIER_FUZZ_FIRST=$(or $(FIRST),0) RANVIER_FUZZ_COUNT=$(or $(COUNT),1000000) \
	  build/release/tests/ranvier_tests --gtest_filter='Fuzz.*'

.PHONY: fuzz-inputs
fuzz-inputs: build .env/libfuzzer/installed
	$(CMAKE) --preset libfuzzer --log-level=WARNING
	$(CMAKE) --build build/libfuzzer --parallel $(JOBS) --target fuzz_c_descriptions fuzz_problem_strings
	PATH=$(CURDIR)/.env/libfuzzer/bin:$$PATH tests/libfuzzer/run.sh build/libfuzzer $(or $(FUZZ_SECONDS),300)

lint: lint-tools tidy
	$(LINT_BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(LINT_BIN)/ruff format --check
	$(LINT_BIN)/ruff check
	.env/python/bin/mypy
	.env/python/bin/python tools/check_layers.py

lint-tools: .env/lint/installed .env/python/complete .env/acl/installed cuda-toolkit configure-release

# clang-tidy reads the same standard library as the compiler does.
TIDY := xargs --no-run-if-empty --max-procs=$(JOBS) -I{} $(LINT_BIN)/clang-tidy --quiet {} \
  --extra-arg=--target=$(MACHINE)-conda-linux-gnu \
  --extra-arg=--gcc-toolchain=$(CURDIR)/.env/build \
  --extra-arg=-isystem$(CURDIR)/.env/build/include \
  --extra-arg=-isystem$(CURDIR)/.env/acl/usr/include/aarch64-linux-gnu \
  --extra-arg=--sysroot=$(CURDIR)/.env/build/$(MACHINE)-conda-linux-gnu/sysroot

# Clang does not take nvcc's options, so the kernels get their own.
tidy: lint-tools
	$(if $(filter %.c %.cc,$(FILES)),$(PYTHON) tools/units.py build/release $(filter %.c %.cc,$(FILES))) >build/units.txt
	$(TIDY) -p build/release <build/units.txt
	printf '%s\n' $(filter %.cu,$(FILES)) | $(TIDY) -- -std=c++20 -Isrc -Iinclude \
	  -xcuda --cuda-host-only -nocudalib -Wno-unknown-cuda-version \
	  --cuda-path=$(CUDA_ROOT) -isystem$(CUDA_ROOT)/include/cccl

format: .env/lint/installed
	$(LINT_BIN)/clang-format -i $(CXX_FILES)
	$(LINT_BIN)/ruff check --select I --fix
	$(LINT_BIN)/ruff format

clean:
	rm -rf build

# These two take the name of a preset in CMakePresets.json.
build-%: configure-%
	$(CMAKE) --build build/$* --parallel $(JOBS)

configure-release configure-asan configure-asan-quick configure-tsan configure-aarch64 configure-clang: \
configure-%: .env/build/installed
	$(CMAKE) --preset $* --log-level=WARNING $(CONFIGURE_OPTIONS)

configure-clang: .env/clang/installed
configure-release configure-clang: .env/python/complete .env/onnxruntime/installed
configure-release: CONFIGURE_OPTIONS = $(shell test -x $(NVCC) && echo -DCMAKE_CUDA_COMPILER=$(NVCC))
configure-asan-quick: build-release
configure-release configure-asan: $(if $(filter x86_64,$(MACHINE)),.env/xsmm/installed)
configure-aarch64: .env/aarch64/installed .env/googletest/installed .env/acl/installed

.env/cuda/installed: tools/fetch_cuda.sh tools/environments/cuda.pip | .env/bootstrap/installed
	$< .env/bootstrap/bin/python tools/environments/cuda.pip $(@D)
	touch $@

.env/acl/installed: tools/fetch_acl.sh
	$< $(@D)
	touch $@

# GoogleTest's sources, for the cross-build: the machine's own, or else Debian's package.
.env/googletest/installed:
	mkdir -p $(@D)
ifneq ($(wildcard /usr/src/googletest),)
	cp --recursive --parents /usr/src/googletest $(@D)
else
	cd $(@D) && apt-get download googletest && dpkg --extract googletest_*.deb .
endif
	touch $@

# Named as in cpython-3.12-aarch64.
.env/cpython-%/installed: | .env/bootstrap/installed
	.env/bootstrap/bin/python tools/environment.py $(@D) --package 'python $(firstword $(subst -, ,$*)).*' \
	  --platform $(if $(filter %-aarch64,$*),linux-aarch64,linux-64)
	touch $@

.env/%/installed: tools/environments/%.txt | .env/bootstrap/installed
	.env/bootstrap/bin/python tools/environment.py $(@D) --file $<
	touch $@

.env/python/complete .env/paddle/complete .env/mxnet/complete .env/ray/complete .env/gpu/complete: \
.env/%/complete: .env/%/installed tools/environments/%.pip
	$(@D)/bin/python -m pip install --quiet --requirement tools/environments/$*.pip
	touch $@

.env/bootstrap/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet 'py-rattler>=0.30,<0.31'
	touch $@
