FUZZ_TIME ?= 20s

.PHONY: fuzz
fuzz:
	grep -r --include '*_test.go' -o '^func Fuzz\w*' pkg vm | sed 's|/[^/]*:func | |' | while read -r package target; do \
		echo "# $$package $$target"; $(GO) test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZ_TIME) ./$$package </dev/null || exit; \
	done
