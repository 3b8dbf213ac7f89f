# Plain `make` needs only Go. The other targets install what else they need.

GO ?= go
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
LDFLAGS := -s -w -X github.com/weirproject/weir/pkg/internal/cli/command.version=$(VERSION)
export CGO_ENABLED := 0
export GOFLAGS += -trimpath

# ROOT runs a command as root, and keeps the environment that Go needs.
ROOT := tools/as-root

.PHONY: all demo test test-race lint clean
all:
	$(GO) build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/... ./vm/...

include $(wildcard tools/make/*.mk)

demo: all
	tools/apt-install curl ca-certificates
	$(ROOT) bin/weir demo

test: all
	tools/apt-install $$(cat tools/test-packages.txt)
	$(ROOT) tools/build-commit
	$(ROOT) env WEIR_TEST_BIN=$(abspath bin) $(GO) test -count 1 -timeout 9m ./...

# The unit tests of the gateway, and of its link to the daemon, under the race detector.
test-race:
	tools/apt-install gcc libc6-dev
	$(ROOT) env CGO_ENABLED=1 $(GO) test -race -count 1 -timeout 9m ./pkg/internal/gateway/... ./pkg/internal/base/rpc

GOLANGCI_VERSION := v2.15.0
GOLANGCI := .cache/golangci-lint-$(GOLANGCI_VERSION)/golangci-lint

$(GOLANGCI):
	GOBIN=$(abspath $(dir $@)) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)

lint: $(GOLANGCI)
	$(GOLANGCI) run ./...

clean:
	rm -rf bin dist .cache
