# Real clients and servers, which take a while to install and to run.
# RUN narrows the tests: make test-interop RUN=TestCurl
.PHONY: test-interop
test-interop: all
	tools/apt-install $$(cat tools/test-packages.txt)
	set -e; for script in tools/interop/*.sh; do $$script; done
	$(ROOT) env WEIR_TEST_BIN=$(abspath bin) $(GO) test -tags interop -count 1 -timeout 20m -v -run '$(RUN)' ./test/interop
