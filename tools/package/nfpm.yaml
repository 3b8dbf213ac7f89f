# Paths are relative to the folder in which tools/package/build has staged the files.
name: weir
arch: ${ARCH}
version: ${PACKAGE_VERSION}
version_schema: none
section: net
maintainer: The Weir project
homepage: https://github.com/weirproject/weir
license: Apache-2.0
description: |
  Sandboxes and credentials for AI agents
  Weir runs each agent in its own Firecracker microVM, and is that VM's only way
  out. The agent holds placeholders. Weir decides every request, puts the real
  credential in, and logs it.

contents:
  - { src: usr, dst: /usr, type: tree }
  - { src: etc/weir/weir.hcl, dst: /etc/weir/weir.hcl, type: config|noreplace }
  - { src: etc/weir/rules/default.hcl, dst: /etc/weir/rules/default.hcl, type: config|noreplace }
  - { src: etc/weir/secrets.env, dst: /etc/weir/secrets.env, type: config|noreplace, file_info: { mode: 0600 } }

scripts:
  postinstall: scripts/installed
  preremove: scripts/removing
  postremove: scripts/removed

overrides:
  deb:
    depends: [ca-certificates, curl, e2fsprogs, erofs-utils, passwd, xz-utils]
  rpm:
    depends: [ca-certificates, /usr/bin/curl, e2fsprogs, /usr/sbin/useradd, xz]
    recommends: [erofs-utils] # some distributions have it only in EPEL
