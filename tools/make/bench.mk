GITLEAKS_VERSION := v8.30.1
GITLEAKS := .cache/gitleaks-$(GITLEAKS_VERSION)/gitleaks

# The tag chooses its RE2 engine, the faster one, which its releases use.
$(GITLEAKS):
	GOBIN=$(abspath $(dir $@)) $(GO) install -tags gore2regex github.com/zricethezav/gitleaks/v8@$(GITLEAKS_VERSION)

# The scanner beside gitleaks: what each finds, what Weir refuses, and how fast.
.PHONY: bench-scanner
bench-scanner: $(GITLEAKS)
	GITLEAKS=$(abspath $(GITLEAKS)) $(GO) test -tags bench -count 1 -v -run TestCompare -bench . ./pkg/internal/inspect

# Weir beside nginx, Squid and mitmproxy. See docs/performance.md.
#   ROWS=get,post  PEERS=nginx  SHORT=1  PROFILE=1
BENCH := $(abspath .cache/bench)

.PHONY: bench
bench: $(GITLEAKS)
	tools/apt-install nginx-light squid-openssl mitmproxy
	$(GO) build -o $(BENCH)/ ./cmd/weir ./vm/...
	$(GO) test -tags bench -c -o $(BENCH)/ ./test/bench ./pkg/internal/inspect ./pkg/internal/policy
	$(ROOT) env WEIR_TEST_BIN=$(BENCH) GITLEAKS=$(abspath $(GITLEAKS)) $(BENCH)/bench.test -test.v -test.timeout 30m \
		-rows '$(ROWS)' -peers '$(PEERS)' $(if $(SHORT),-test.short) $(if $(PROFILE),-profiles $(BENCH))
