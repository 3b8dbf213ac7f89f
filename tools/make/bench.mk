GITLEAKS_VERSION := v8.30.1
GITLEAKS := .cache/gitleaks-$(GITLEAKS_VERSION)/gitleaks

# The tag chooses its RE2 engine, the faster one, which its releases use.
$(GITLEAKS):
	GOBIN=$(abspath $(dir $@)) $(GO) install -tags gore2regex github.com/zricethezav/gitleaks/v8@$(GITLEAKS_VERSION)

# Ordinary traffic for the scanner, packed and unpacked. None of it is run.
PACKAGES := .cache/scanner-packages
PYPI_PACKAGES := django==5.1.4 requests==2.32.3 botocore==1.35.90 pygments==2.18.0 sqlalchemy==2.0.36 openai==1.58.1 cryptography==44.0.0
NPM_PACKAGES := typescript@5.7.2 lodash@4.17.21 react-dom@18.3.1 express@4.21.2 jose@5.9.6 node-forge@1.3.1 dotenv@16.4.7

$(PACKAGES)/done: tools/make/bench.mk
	rm -rf $(PACKAGES) && mkdir -p $(PACKAGES)
	python3 -m pip download --quiet --no-deps --only-binary :all: --python-version 3.12 \
		--platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 --dest $(PACKAGES) $(PYPI_PACKAGES)
	cd $(PACKAGES) && npm pack --silent --ignore-scripts $(NPM_PACKAGES)
	cd $(PACKAGES) && for f in *.whl; do python3 -m zipfile -e $$f $$f.d || exit; done
	cd $(PACKAGES) && for f in *.tgz; do tar -xzf $$f --one-top-level=$$f.d || exit; done
	touch $@

# The scanner beside gitleaks: what each finds, what Weir refuses, and how fast.
.PHONY: bench-scanner
bench-scanner: $(GITLEAKS) $(PACKAGES)/done
	GITLEAKS=$(abspath $(GITLEAKS)) PACKAGES=$(abspath $(PACKAGES)) \
		$(GO) test -tags bench -count 1 -v -run TestCompare -bench . ./pkg/internal/secrets/scan

# Weir beside nginx, Squid and mitmproxy. See docs/performance.md.
#   ROWS=get,post  PEERS=nginx  SHORT=1  PROFILE=1  ROUNDS=21
#   AGAINST="5ba7785 HEAD~3" also measures the Weir of those commits
BENCH := $(abspath .cache/bench)

# What a middling web project installs, for the rows that time npm and pip. None of it is run.
PROJECTS := .cache/bench-projects
WEB_PACKAGES := express@4.21.2 react-dom@18.3.1 typescript@5.7.2 eslint@9.17.0 jest@29.7.0 webpack@5.97.1

$(PROJECTS)/done: tools/make/bench.mk
	tools/apt-install python3-pip && { command -v npm || tools/apt-install npm; }
	rm -rf $(PROJECTS) && mkdir -p $(PROJECTS)/npm
	cd $(PROJECTS)/npm && echo '{}' >package.json && npm install --silent --ignore-scripts --no-audit --cache cache $(WEB_PACKAGES) && rm -r node_modules
	printf '%s\n' $(PYPI_PACKAGES) >$(PROJECTS)/requirements.txt
	/usr/bin/python3 -m pip download --quiet --only-binary :all: --dest $(PROJECTS)/wheels -r $(PROJECTS)/requirements.txt
	touch $@

.PHONY: bench
bench: $(GITLEAKS) $(PROJECTS)/done
	tools/apt-install nginx-light nghttp2-client squid-openssl mitmproxy
	$(GO) build -o $(BENCH)/ ./cmd/weir ./vm/...
	$(GO) test -tags bench -c -o $(BENCH)/ ./test/bench ./pkg/internal/secrets/scan ./pkg/internal/policy
	set -e; builds=; for commit in $(AGAINST); do builds="$$builds $$($(ROOT) tools/build-commit $$commit)"; done; \
	$(ROOT) env WEIR_TEST_BIN=$(BENCH) GITLEAKS=$(abspath $(GITLEAKS)) $(BENCH)/bench.test -test.v -test.timeout 60m \
		-projects $(abspath $(PROJECTS)) -rows '$(ROWS)' -peers '$(PEERS)' -builds "$$builds" $(if $(ROUNDS),-rounds $(ROUNDS)) \
		$(if $(SHORT),-test.short) $(if $(PROFILE),-profiles $(BENCH))
