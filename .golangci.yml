version: "2"
run:
  build-tags: [interop, kvm, bench, soak, fleet]
linters:
  default: standard
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-same-issues: 0
  max-issues-per-linter: 0
