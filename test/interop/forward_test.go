//go:build interop

package interop

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// TestSSHIntoASandbox runs the two lines of the manual, with stock OpenSSH at both ends.
func TestSSHIntoASandbox(t *testing.T) {
	l := newGitLab(t)
	sshd := lab.Need(t, serversDir+"/bin/sshd")
	page, err := os.ReadFile("../../docs/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	serve, connect := regexp.MustCompile(`(?m)^weir exec .*sshd.*$`).Find(page), regexp.MustCompile(`(?m)^ssh .*$`).Find(page)
	l.Rules(`policy "p" {}`)
	s := l.Serve().Create("--name", "web", "--mount", serversDir+":"+serversDir)
	s.Exec(`mkdir -p ~/.ssh; echo "$1" >~/.ssh/authorized_keys`, l.read("key.pub")).OK()
	shell := func(script string) lab.Result {
		t.Helper()
		cmd := l.Host.Command("sh", "-c", `PATH=$(dirname "$0"):$PATH; `+script, lab.Binary(t, "weir"))
		cmd.Env = l.Command().Env
		return l.Do(cmd)
	}
	shell(strings.Replace(string(serve), "/usr/sbin/sshd", sshd, 1)).OK()
	l.Start(l.Command("logs", "web", "-f")).WaitOutput("Server listening")

	ssh := strings.Replace(string(connect), "ssh ", "ssh -F none -i key -o UserKnownHostsFile=known -o StrictHostKeyChecking=accept-new ", 1)
	r := shell(`head -c 3000000 /dev/zero | `+ssh+` 'cat /etc/hostname; wc -c; exit 6'`).Has(s.ID, "3000000")
	if r.Code != 6 {
		t.Errorf("the status: %v", r)
	}
	shell(ssh + ` -tt tty`).Has("/dev/pts/").OK()
	l.WaitFlow(api.Event{Sandbox: s.ID, Action: "forward", DstPort: 2222, Verdict: api.VerdictAllow})
}
