MODULES := $(patsubst %/go.mod,%,$(shell find . -name go.mod -not -path './.*' | sort))
BIN     := $(CURDIR)/.cache

CPU      ?= 1,2,4,8
ROUNDS   ?= 3
FUZZTIME ?= 1m
SOAKTIME ?= 1m
DEPTH    ?= 1

LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0
for_each_module = @set -e; for module in $(MODULES); do echo "== $$module"; (cd $$module && $(1)); done

.PHONY: test bench report race modelcheck mutants fuzz soak install-linter lint

test: ## every module's tests, then the model checker
	$(call for_each_module,go test ./...)
	go test -tags modelcheck -run ModelCheck ./...
	@{ command -v redis-server || command -v valkey-server; } >/dev/null || \
		echo 'No redis-server or valkey-server on PATH: redislimit ran on miniredis, without its process, restart and cluster tests.'

bench: $(BIN)/bench.test ## one table: each algorithm against its mutex baseline
	@for round in 1 2 3; do \
		$< -test.bench '^Benchmark(Leaky)?(Latency)?(Admit|Reject)$$//^impl=(weir|mutex)$$' -test.cpu $(CPU) -test.benchtime 35ms 2>&1; \
	done | go run ./bench/table

report: ## every benchmark, then the tables and charts in docs
	@mkdir -p $(BIN)
	go -C bench/report run . -rounds $(ROUNDS) -cpu $(CPU) -results $(BIN)/results.txt .. ../peers
	go -C bench/report test -run Algorithms -docs ../../docs

$(BIN)/bench.test: FORCE
	@go test -c -o $@ ./bench

race: ## the tests under the race detector
	$(call for_each_module,go test -race ./...)

modelcheck: ## deeper searches than make test's
	go test -tags modelcheck -run ModelCheck -timeout 0 ./internal/conformance -depth $(DEPTH)

mutants: ## check that the tests detect the removal of each safeguard
	go test -tags mutants -run '^TestMutants' -count 1 -p 1 -timeout 60m ./...

fuzz: ## every fuzz target, for FUZZTIME each
	@set -e; grep -rHo --include '*_test.go' '^func Fuzz[[:alnum:]_]*' . | while IFS=': ' read -r file _ target; do \
		echo "== $$target"; go -C $$(dirname $$file) test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME); \
	done

soak: ## all limiters concurrently, oversubscribed, under GC pressure
	go test -run Soak -v -timeout 0 ./internal/conformance -soak $(SOAKTIME)

install-linter:
	GOBIN=$(BIN) go install $(LINT)

lint: install-linter ## go vet and golangci-lint
	$(call for_each_module,go vet ./... && $(BIN)/golangci-lint run ./...)
	$(BIN)/golangci-lint run --build-tags modelcheck,mutants,purego ./...

FORCE:
