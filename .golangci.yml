version: "2"
run:
  build-tags: [interop, kvm, bench]
linters:
  default: standard
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
