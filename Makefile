PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
EXTRAS := dev$(shell nvidia-smi -L >/dev/null 2>&1 && echo ,vllm)

.PHONY: install run smoke test test-slow record acceptance gpu-test test-triton bench lint docs constraints

install: .venv/installed

.venv/bin/uv:
	@$(PYTHON) scripts/check_platform.py
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet uv

# Without bytecode, every stage would take about twice as long to import its libraries.
.venv/installed: pyproject.toml constraints.txt | .venv/bin/uv
	@.venv/bin/python scripts/check_platform.py
	.venv/bin/uv pip install --quiet --python .venv --compile-bytecode -c constraints.txt -e '.[$(EXTRAS)]'
	.venv/bin/python -m compileall -q nightschool flows stages
	@touch $@

run: install
	@"$(BIN)/nightschool" run

smoke: install
	@scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && cd "$$scratch" && \
		"$(BIN)/nightschool" init --recipe smoke && HF_HUB_OFFLINE=1 "$(BIN)/nightschool" run

test: install
	.venv/bin/pytest --numprocesses 2 --dist loadgroup

# A few of these take minutes, so a worker that runs out of tests takes some from the other.
test-slow: install
	.venv/bin/pytest --numprocesses 2 --dist worksteal -m slow

# Refuses to overwrite a changed result unless the part's version has been raised.
record: install
	.venv/bin/pytest tests/pins/recorded/test_recorded.py --record -rfEs

acceptance: install
	.ci/llama-server .venv/bin/pytest --numprocesses 2 --dist loadgroup -m acceptance

# With PYTHON=..., this installs nothing, and tests the checkout with that Python's libraries.
GPU_PYTHON := $(if $(filter command line,$(origin PYTHON)),$(PYTHON),$(BIN)/python)

gpu-test: $(if $(filter command line,$(origin PYTHON)),,install)
	@scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && \
		cp -R nightschool "$$scratch" && cp -R flows stages "$$scratch/nightschool" && \
		export PYTHONPATH="$$scratch$${PYTHONPATH:+:$$PYTHONPATH}" && \
		{ "$(GPU_PYTHON)" -P -m pytest -m gpu -ra tests/gpu; status=$$?; } && \
		"$(GPU_PYTHON)" benchmarks/gpu.py --shape Qwen2.5-0.5B --jobs sampling rl && exit $$status

# The trainers' GPU branches against their CPU ones, without a GPU. The interpreter is too slow for
# long rows and real shapes.
test-triton: install
	TRITON_INTERPRET=1 .venv/bin/pytest --numprocesses 2 --dist worksteal -m gpu \
		tests/gpu/test_training.py -k "matches_the_cpu and not real_shape and not too_long"

bench: install
	@for name in sampling rl_step sft workers long_prompt serve; do \
		echo "benchmarks/$$name.py" && .venv/bin/python benchmarks/$$name.py || exit; \
	done

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy --strict nightschool flows stages benchmarks scripts
	@# The import checker goes by folders, so it is shown the package as a wheel lays it out.
	@scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && \
		cp -R nightschool "$$scratch" && cp -R flows stages "$$scratch/nightschool" && \
		cd "$$scratch" && cp "$(CURDIR)/pyproject.toml" . && "$(BIN)/lint-imports" --no-cache --no-logo

docs: install
	.venv/bin/python scripts/settings_reference.py

constraints: | .venv/bin/uv
	head -n 1 constraints.txt > constraints.new
	.venv/bin/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-annotate --no-header >> constraints.new
	mv constraints.new constraints.txt
