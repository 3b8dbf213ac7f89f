# Load, abuse and faults. See docs/endurance.md.
# A short run: make soak SOAK_SANDBOXES=20 SOAK_TIME=30s
SOAK_SANDBOXES ?= 200
SOAK_TIME ?= 10m
SOAK_RACE_TIME ?= $(SOAK_TIME)
# Each of the two runs is stopped after this long, whatever happens.
SOAK_TIMEOUT ?= 40m
SOAK := $(GO) test -tags soak -count 1 -timeout $(SOAK_TIMEOUT) -v ./test/soak -sandboxes $(SOAK_SANDBOXES)

.PHONY: soak soak-plain soak-race floods
soak:
	$(MAKE) soak-plain
	$(MAKE) soak-race

soak-plain: all
	tools/apt-install $$(cat tools/test-packages.txt)
	$(ROOT) env WEIR_TEST_BIN=$(abspath bin) $(SOAK) -duration $(SOAK_TIME) -run '$(RUN)'

# Only the daemon has the race detector: weir-init has to stay static.
soak-race: all
	tools/apt-install gcc libc6-dev $$(cat tools/test-packages.txt)
	mkdir -p .cache/race && cp bin/weir-init .cache/race/
	CGO_ENABLED=1 $(GO) build -race -o .cache/race/ ./cmd/weir
	$(ROOT) env WEIR_TEST_BIN=$(abspath .cache/race) $(SOAK) -duration $(SOAK_RACE_TIME) -run TestMixedTraffic

# Every abuse at full speed, in an emulated host with 1 GiB and no network card.
# AGAINST=COMMIT tries another Weir.
floods: kvm-packages
	$(ROOT) env AGAINST=$(AGAINST) tools/kvmhost/test floods
