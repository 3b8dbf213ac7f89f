# The console has no build step. These only check its sources; FIX=--write formats them.

CONSOLE_BIN := .cache/console/node_modules/.bin

.PHONY: lint-console
lint: lint-console
lint-console:
	tools/interop/console.sh --no-browser
	$(CONSOLE_BIN)/biome check --error-on-warnings --config-path tools/console $(FIX) pkg/internal/daemon/console/web test/interop/testdata/console
	$(CONSOLE_BIN)/tsc --project tools/console
