# The tests need ONNX Runtime, which has no build for Python 3.15.
PYTHON ?= $(shell python$$(cat .python-version) -c "import sys; print(sys.executable)" 2>/dev/null || echo python3)
BIN := $(CURDIR)/.venv/bin

.PHONY: demo test wheel-check peers

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	"$(BIN)/pip" install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	"$(BIN)/pip" install --quiet --editable '.[dev]'
	touch $@

# Each run gets a directory of its own, so nothing is ever deleted.
demo: export PATH := $(BIN):$(PATH)
demo: .venv/installed
	@mkdir -p demo && cd "$$(mktemp -d demo/XXXX)" && set -x && \
	yolodata sample voc && \
	yolodata convert voc && \
	yolodata anchors --k 9 --size 256 && \
	yolov3 train manifest.parquet --model lite --time 150 && \
	yolov3 detect && \
	set +x && echo "The annotated images are in $$PWD/runs/detect-1"

test: .venv/installed-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	"$(BIN)/pytest" -q -n 2 --dist loadfile

wheel-check:
	bash .ci/install-check wheel

# The benchmarks' peers are never dependencies, so they get an environment of their own.
peers:
	$(PYTHON) -m venv .peers
	.peers/bin/pip install --quiet --requirement benchmarks/peers.txt
