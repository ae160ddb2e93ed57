BIN := .venv/bin

.PHONY: demo test test-all lint benchmark

demo:
	@sh .ci/setup $(if $(MODEL),local)
	@$(BIN)/harness demo $(if $(MODEL),--model '$(MODEL)')

test:
	@sh .ci/setup test
	$(BIN)/pytest -n 3 --dist loadgroup -m 'not slow'

test-all:
	@sh .ci/setup test
	$(BIN)/pytest -n 3 --dist loadgroup

lint:
	@sh .ci/setup lint,local
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark:
	@sh .ci/setup local
	$(BIN)/python benchmarks/run.py
