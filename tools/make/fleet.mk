# A real Nomad server and three nodes, in network namespaces. See docs/fleet.md.
NOMAD_DIR := /var/cache/weir-dev/fleet

.PHONY: test-fleet
test-fleet: all
	tools/apt-install $$(cat tools/test-packages.txt)
	[ -e $(NOMAD_DIR)/bin/nomad ] || command -v nomad || tools/conda-install $(NOMAD_DIR) nomad=1.11
	$(ROOT) env WEIR_TEST_BIN=$(abspath bin) PATH="$(NOMAD_DIR)/bin:$$PATH:/usr/sbin:/sbin" $(GO) test -tags fleet -count 1 -timeout 15m -v ./test/fleet
