GITLEAKS_VERSION := v8.30.1
GITLEAKS := .cache/gitleaks-$(GITLEAKS_VERSION)/gitleaks

# The tag chooses its RE2 engine, the faster one, which its releases use.
$(GITLEAKS):
	GOBIN=$(abspath $(dir $@)) $(GO) install -tags gore2regex github.com/zricethezav/gitleaks/v8@$(GITLEAKS_VERSION)

# The scanner beside gitleaks: what each finds, what Weir refuses, and how fast.
.PHONY: bench-scanner
bench-scanner: $(GITLEAKS)
	GITLEAKS=$(abspath $(GITLEAKS)) $(GO) test -tags bench -count 1 -v -run TestCompare -bench . ./pkg/internal/inspect
