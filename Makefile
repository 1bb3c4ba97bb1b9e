# Each target installs what it lacks: see scripts/tool.

# Found, or installed, at its first use. Its directory goes on PATH because the
# tests build tierd and the linter loads packages.
GO_DIR = $(eval GO_DIR := $(dir $(or $(shell scripts/tool go),$(error Go is needed))))$(GO_DIR)
WITH_GO = PATH="$(GO_DIR):$$PATH"
GO = $(WITH_GO) go

# The end-to-end tests that are run on Kafka 3.9 as well.
CORE_TESTS ?= ^Test(Broker|KafkaLog|Tier|Cluster)

.PHONY: build test test-unit test-e2e test-all lint lint-tool demo bench

build:
	@CGO_ENABLED=0 $(GO) build -trimpath -o bin/tierd ./cmd/tierd
	@echo built bin/tierd

test: test-unit
	@$(MAKE) --no-print-directory test-e2e

# The race detector needs a C compiler on Linux. The long simulation runs without it.
test-unit:
	@$(WITH_GO) CC="$${CC:-$$(command -v cc || scripts/tool gcc '' 'gcc libc6-dev')}" CGO_ENABLED=1 go test -race ./...
	@$(GO) test ./uploader -run TestSimulation -sim.histories 2000

test-e2e:
	@$(GO) test -tags e2e -count=1 -timeout 30m ./e2e/...

test-all: test-unit
	@$(GO) test -tags e2e,slow -count=1 -timeout 90m ./e2e/...
	@TIERD_E2E_KAFKA=3.9 $(GO) test -tags e2e -count=1 -timeout 30m -run '$(CORE_TESTS)' ./e2e

lint:
	@$(GO) vet -tags e2e,slow ./...
	@linter=$$(scripts/tool golangci-lint) && $(WITH_GO) "$$linter" run ./...

lint-tool:
	@scripts/tool golangci-lint

demo:
	@$(GO) run ./e2e/demo

bench:
	@$(GO) run ./bench

-include deploy/*.mk
