# Installing and packaging. See docs/install.md.

PREFIX ?= /usr/local
ARCHES ?= amd64 arm64
NFPM_VERSION := v2.45.2
NFPM := .cache/nfpm-$(NFPM_VERSION)/nfpm

$(NFPM):
	GOBIN=$(abspath $(dir $@)) $(GO) install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

.PHONY: manual install package test-package
manual:
	rm -rf .cache/share
	$(GO) run ./pkg/internal/dev/manual .cache/share

# Only the copying takes root, and only where the folder is not the user's.
install: all manual
	as=$(ROOT); to='$(DESTDIR)$(PREFIX)'; if mkdir -p "$$to" 2>/dev/null && [ -w "$$to" ]; then as=; fi; \
	$$as tools/package/stage bin .cache/share '$(DESTDIR)' '$(abspath $(PREFIX))'

package: manual $(NFPM)
	set -e; for arch in $(ARCHES); do \
		GOOS=linux GOARCH=$$arch $(GO) build -ldflags '$(LDFLAGS)' -o .cache/$$arch/ ./cmd/... ./vm/...; \
		tools/package/build $(abspath $(NFPM)) .cache/$$arch .cache/share $$arch '$(VERSION)'; \
	done
	cd dist && sha256sum *.deb *.rpm >SHA256SUMS

test-package: ARCHES = amd64
test-package: package kvm-packages
	tools/apt-install rpm
	$(ROOT) tools/package/test $(CHECKS)
