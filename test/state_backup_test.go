package test

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func TestARestoreKeepsWhatWasTakenAwaySince(t *testing.T) {
	l := stateLab(t)
	d := l.Serve()
	kept, revoked, shut := d.Create(), d.Create(), d.Create()
	for _, name := range []string{"stays", "goes"} {
		l.Weir("token", "add", name, "--role", "viewer").OK()
	}
	l.Weir("grant", "add", kept.ID, "--host", "other.example.com").OK()
	l.Weir("backup", "saved.tar.gz").OK()
	if info, err := os.Stat(l.Path("saved.tar.gz")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the archive is %v (%v)", info, err)
	}
	l.Weir("credential", "revoke", revoked.ID, "pay").OK()
	l.Weir("credential", "revoke", kept.ID, "pay").OK()
	l.Weir("credential", "restore", kept.ID, "pay").OK()
	l.Weir("cutoff", shut.ID).OK()
	l.Weir("label", "add", shut.ID, "watched").OK()
	l.Weir("token", "rm", "goes").OK()
	later := d.Create()
	withState(l, "restore", "saved.tar.gz").Fails("a daemon is running", "stop the daemon")
	withState(l, "restore", "saved.tar.gz", "--socket", "elsewhere").Fails("another Weir is using it")
	d.Stop().OK()

	l.Write("state/state.db", "damaged")
	mustDo(l, os.RemoveAll(l.Path("state/ca")))
	archive, err := os.ReadFile(l.Path("saved.tar.gz"))
	mustDo(l, err)
	before := stateFiles(l)
	withState(l, "restore", l.Write("short", string(archive[:len(archive)-4]))).Fails("cut short", "nothing was changed")
	withState(l, "restore", "rules.hcl").Fails("not an archive")
	withState(l, "restore", "saved.tar.gz", "--dry-run").Has(revoked.ID + ": revoked pay").OK()
	if !maps.Equal(before, stateFiles(l)) {
		t.Error("the state folder was changed")
	}

	withState(l, "restore", "saved.tar.gz").Has(revoked.ID+": revoked pay", shut.ID+": cut off", "removed the token goes", "ended grant-", "Budgets").OK()
	if old, _ := filepath.Glob(l.Path("state/replaced-*/state.db")); len(old) != 1 || stateFiles(l)[old[0]] != "damaged" {
		t.Errorf("what was replaced is in %v", old)
	}
	d.Start()
	payFrom(kept).OK()
	payFrom(revoked).Fails("revoked")
	if sb := stateOf(l, shut.ID); !sb.CutOff || len(sb.Labels) != 1 || len(stateOf(l, kept.ID).Grants) != 0 {
		t.Errorf("%+v, and %+v", sb, stateOf(l, kept.ID))
	}
	if tokens := l.Weir("token", "ls").Has("stays").OK(); strings.Contains(tokens, "goes") {
		t.Error(tokens)
	}
	d.WaitOutput("has no record of sandbox " + later.ID)
	if dirs, _ := filepath.Glob(l.Path("state/machines/*/" + later.ID)); len(dirs) != 1 || stateOf(l, later.ID).State != api.StateFailed {
		t.Errorf("a sandbox that is newer than the backup is %s, in %v", stateOf(l, later.ID).State, dirs)
	}
	l.WaitFlow(api.Event{Action: "state.restore"})
	l.Weir("flows", "verify").OK()
}

func TestARestoreWithoutTheFlowLogFailsClosed(t *testing.T) {
	l := stateLab(t)
	d := l.Serve()
	s := d.Create()
	l.Weir("token", "add", "oncall", "--role", "admin").OK()
	l.Weir("backup", "saved.tar.gz").OK()
	l.Weir("credential", "revoke", "--all", "pay").OK()
	d.Stop().OK()
	mustDo(l, os.Remove(l.LogPath()))

	withState(l, "restore", "saved.tar.gz").Has("cannot say", "revoked pay, for all", s.ID+": cut off", "removed the token oncall").OK()
	d.Start()
	payFrom(s).Fails()
	payFrom(d.Create()).Fails("revoked")
	d.Stop().OK()

	// The control: the backup by itself brings the credential back.
	withState(l, "restore", "saved.tar.gz", "--trust").Has("may work again").OK()
	d.Start()
	payFrom(s).OK()
}

func TestDamageIsMendedWithoutABackup(t *testing.T) {
	l := stateLab(t)
	d := l.Serve()
	s := d.Create()
	l.Weir("credential", "revoke", "--all", "pay").OK()
	d.Stop().OK()
	withState(l, "restore").Fails("--only-damaged")
	withState(l, "restore", "--only-damaged").Has("Nothing is damaged").OK()

	l.Write("state/secrets.key", "")
	mustDo(l, os.RemoveAll(l.Path("state/ca")))
	withState(l, "restore", "--only-damaged").Has("new sealing key", "new certificate authority").OK()
	d.Start()
	d.WaitOutput("trusts a certificate authority whose file")
	d.Stop().OK()

	l.Write("state/state.db", "")
	withState(l, "restore", "--only-damaged").Has("revoked pay, for all").OK()
	d.Start()
	if payFrom(d.Create()).Fails("revoked"); stateOf(l, s.ID).State != api.StateFailed {
		t.Errorf("it is %s", stateOf(l, s.ID).State)
	}
	l.Weir("rm", s.ID).OK()
}

func TestABackupIsForAdminsOnTheSocketOnly(t *testing.T) {
	l := stateLab(t)
	address := lab.HostAddress.String() + ":8443"
	cert, key := l.CA.IssueFiles(lab.HostAddress.String())
	l.Settings("api {\nlisten = \"" + address + "\"\ncert_file = \"" + cert + "\"\nkey_file = \"" + key + "\"\n}")
	l.Serve()
	as := func(role, socket string, args ...string) lab.Result {
		token := l.Weir("token", "add", role+args[0]+filepath.Ext(socket)[1:2], "--role", role).OK()
		cmd := l.Command(append(args, "--socket", socket)...)
		cmd.Env = append(cmd.Env, "WEIR_TOKEN="+token)
		return l.Do(cmd)
	}
	as("admin", "https://"+address, "ls").OK()
	as("admin", "https://"+address, "backup", "far").Fails("Unix socket only")
	as("viewer", l.Socket(), "backup", "near").Fails("may not do this")
	as("admin", l.Socket(), "backup", "near").OK()
}
