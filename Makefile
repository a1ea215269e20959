BIN := .venv/bin
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: demo setup setup-dev setup-bench lint check test bench bench-gpu bench-dino soak drill deploy-check docs

demo: setup
	$(BIN)/dinoherd train dino-stats --out $(DEMO)
	@printf 'Random play: ' && $(BIN)/dinoherd eval $(DEMO) eval.epsilon=1
	@printf 'Your agent:  ' && $(BIN)/dinoherd eval $(DEMO)

setup:
	@scripts/setup.sh

setup-dev:
	@scripts/setup.sh dev

setup-bench:
	@scripts/setup.sh bench

lint: setup-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	npm run --silent lint
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# Fast feedback: omits the tests that start Ray or a browser, which tests/conftest.py marks, and the slow ones.
check: lint
	$(BIN)/pytest --numprocesses=2 --dist=worksteal -m "not integration and not slow"

test: lint
	$(BIN)/pytest --numprocesses=3 --dist=worksteal

bench: setup-bench
	$(BIN)/python benchmarks/throughput.py

bench-gpu: setup-bench
	$(BIN)/python benchmarks/gpu_node.py

bench-dino: setup-bench
	$(BIN)/python benchmarks/dino_speed.py

soak: setup-dev
	$(BIN)/pytest --soak --capture=no

drill: setup-dev
	$(BIN)/python -m tests.cluster.drill

deploy-check: setup-dev
	scripts/deploy_check.sh

docs: setup-dev
	$(BIN)/python scripts/settings_page.py > docs/settings.md
	$(BIN)/python scripts/grafana_dashboard.py > deploy/grafana/dinoherd.json
