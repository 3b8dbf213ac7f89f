# 200 rounds of creating and removing sandboxes, with kills at random points.

CHURN_SEED ?= 1

.PHONY: test-churn
test-churn: all
	$(ROOT) env WEIR_TEST_BIN=$(CURDIR)/bin $(GO) test ./test -count 1 -v -run '^TestChurn$$' -churn.rounds 200 -churn.seed $(CHURN_SEED)
