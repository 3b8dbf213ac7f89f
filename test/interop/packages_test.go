//go:build interop

package interop

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/weirproject/weir/test/internal/lab"
)

// Debian's own packages make users, rebuild the CA bundles and replace sudo.
func TestDebianPackagesInstallAndCommit(t *testing.T) {
	t.Parallel()
	debs, _ := filepath.Glob("/var/cache/weir-dev/debs/*.deb")
	if debs == nil {
		lab.Missing(t, "Debian's packages: run tools/interop/packages.sh")
	}
	l := lab.New(t)
	store := l.Path("images")
	l.Setenv("WEIR_IMAGES", store)
	l.Rules(`policy "dev" {
	  use = ["apt"]
	  allow "docs" { hosts = ["docs.example.com"] }
	}`)
	l.Origin("docs.example.com", nil)
	flags := append(l.Debian(debs...), "--sudo", "--image", "base")
	daemon := l.Serve()
	box := daemon.Create(flags...)
	box.Exec(`sudo apt-get update && sudo DEBIAN_FRONTEND=noninteractive apt-get install -y default-jre-headless redis-server sudo`).OK()
	box.Exec(`sudo dpkg --audit | grep -i -e 'half\|unpacked\|trigger'; sudo service redis-server start && sleep 1 && redis-cli ping`).Has("PONG").OK()

	// Weir's CA is one of the roots, and the public ones are still there.
	const trusts = `curl -sS https://docs.example.com/ && grep -c BEGIN /etc/ssl/certs/ca-certificates.crt | grep -x '...' &&
		keytool -list -cacerts -storepass changeit -rfc | tr -d '\r' | grep -cF "$(tail -n 3 /etc/ssl/weir-ca.crt | head -n 1)"`
	box.Exec(`sudo update-ca-certificates --fresh && ` + trusts).OK()

	line := box.Exec(`tail -n 3 /etc/ssl/weir-ca.crt | head -n 1`).OK()
	l.Weir("image", "commit", box.ID, "java").OK()
	if found := l.Do(l.Host.Command("grep", "-rlF", "-e", line, store)); found.Code != 1 {
		t.Errorf("the image has Weir's CA: %v", found)
	}
	daemon.Create("--image", "java").Exec(trusts).OK()
}

func TestNpmInstallsGloballyWithSudo(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat("/usr/bin/npm"); err != nil {
		lab.Missing(t, "npm in /usr/bin")
	}
	l := lab.New(t)
	l.Rules(`policy "dev" {}`)
	const install = `mkdir tool && cd tool && echo '{"name": "tool", "version": "1.0.0", "bin": "run"}' >package.json &&
		printf '#!/bin/sh\necho installed\n' >run && $SUDO npm install -g --offline --no-update-notifier . && tool`
	l.Run(install, "--sudo", "--env", "SUDO=sudo").Has("installed").OK()
	l.Run(install, "--sudo").Fails("EACCES")
}
