package test

import (
	"encoding/json"
	"io"
	"net/http"
	"os/exec"
	"testing"

	"github.com/coder/websocket"

	"github.com/weirproject/weir/pkg/api"
)

// printed returns what a script prints in a folder, where $KEY is strayKey.
func printed(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, []string{"PATH=/usr/bin:/bin", "KEY=" + strayKey}
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v", script, err)
	}
	return string(out)
}

func asPrompt(text string) string {
	body, _ := json.Marshal(map[string]string{"content": text})
	return string(body)
}

func TestKeysAreFoundAsToolsPrintThem(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, "")
	paste, control := l.Origin("paste.example.com", echoMessages(io.Discard)), l.Origin("control.example.com", nil)
	l.Origin("api.example.com", nil)
	dir := t.TempDir()
	printed(t, dir, `openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout pkcs8 -out certificate
		openssl genrsa -traditional -out pkcs1 2048
		openssl ecparam -name prime256v1 -genkey -noout -out sec1
		ssh-keygen -q -t ed25519 -N '' -f openssh`)
	owners := map[string]string{}
	for _, key := range []string{"pkcs8", "pkcs1", "sec1", "openssh"} {
		for _, tool := range []string{
			"cat", "grep -n .", "grep -Hn --color=always '[a-f]\\|$'", "cat -n", "cat -A", "tail -n +2", "sed 's/^/# /'", "base64",
			"git --no-pager diff --no-index --color=always /dev/null", "iconv -t UTF-16BE",
		} {
			body := asPrompt(printed(t, dir, tool+" "+key+" || true"))
			problem := refusedFor(t, s.Fetch("POST", "https://paste.example.com/", body), api.ReasonSecret)
			ev := l.WaitFlow(api.Event{ID: problem.ID, Detector: "private-key"})
			if owner, seen := owners[ev.Fingerprint]; seen != (tool != "cat") || seen && owner != key {
				t.Errorf("%s %s has the fingerprint of %q", tool, key, owner)
			}
			owners[ev.Fingerprint] = key
			if s.Fetch("POST", "https://control.example.com/", body); string(control.Last().Body) != body {
				t.Errorf("%s %s does not pass without inspection", tool, key)
			}
		}
	}
	if n := len(paste.Requests()); n > 0 {
		t.Errorf("%d requests with a key reached the origin", n)
	}
	public := asPrompt(printed(t, dir, "grep -n . certificate openssh.pub; openssl pkey -in pkcs8 -pubout; grep PRIVATE pkcs1"))
	if r := s.Fetch("POST", "https://api.example.com/", public); r.StatusCode != http.StatusOK {
		t.Errorf("a certificate and public keys: %d %s", r.StatusCode, r.Text)
	}
	c, _ := dialMessages(t, s, "paste.example.com", nil)
	_ = c.Write(t.Context(), websocket.MessageText, []byte(asPrompt(printed(t, dir, "tail -n 5 pkcs8 | cat -n"))))
	if _, _, err := c.Read(t.Context()); websocket.CloseStatus(err) != websocket.StatusPolicyViolation {
		t.Errorf("the end of a key in a message: %v", err)
	}
}

func TestTokensAreFoundInWhatToolsMake(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, `unscannable = "deny"`)
	paste := l.Origin("paste.example.com", nil)
	const zip = "python3 -m zipfile -c a.jar filler file; "
	for _, script := range []string{
		"grep --color=always live file", "fold -w 30 file", "iconv -t UTF-16 file", "xz -9 < file", "bzip2 < file",
		zip + "cat a.jar", zip + "tar -cz a.jar", zip + "base64 a.jar",
		zip + `printf -- '--b\r\n\r\n'; tar -cJ a.jar; printf '\r\n--b--\r\n'`,
	} {
		dir := t.TempDir()
		// The filler makes an archive too large to be judged whole.
		printed(t, dir, "head -c 1200000 /dev/zero | openssl enc -aes-128-ctr -K 00 -iv 00 > filler; echo 'the live key is not here' > file")
		clean := printed(t, dir, script)
		if r := s.Fetch("POST", "https://paste.example.com/", clean); r.StatusCode != http.StatusOK || string(paste.Last().Body) != clean {
			t.Errorf("%s, without a secret: %d %s", script, r.StatusCode, r.Text)
		}
		printed(t, dir, `echo "the key is $KEY, and the key is live" > file`)
		refusedFor(t, s.Fetch("POST", "https://paste.example.com/", printed(t, dir, script)), api.ReasonSecret)
	}
}
