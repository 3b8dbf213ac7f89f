package conformance

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/test/internal/lab"
)

// program is a desk's user as a program, with the sandbox "dev".
type program struct {
	*world
	*client.Client
	t *testing.T
}

func (d desk) program(t *testing.T) program {
	o := client.Options{Address: d.Socket(), Token: d.token}
	if d.token != "" {
		o.Address, o.TLS = "https://"+apiAddress, &tls.Config{RootCAs: d.CA.Pool}
		o.Dial = func(ctx context.Context) (net.Conn, error) { return d.Host.Dial(ctx, "tcp", apiAddress) }
	}
	c, err := client.New(o)
	must(t, err)
	t.Cleanup(c.Close)
	return program{d.world, c, t}
}

func script(text string, req api.RunRequest) api.RunRequest {
	req.Args = []string{"sh", "-c", text}
	return req
}

func (p program) run(text string, req api.RunRequest) api.RunResult {
	p.t.Helper()
	result, err := p.Run(p.t.Context(), "dev", script(text, req))
	must(p.t, err)
	return result
}

// sh returns the output of a script that must succeed.
func (p program) sh(text string) string {
	p.t.Helper()
	result := p.run(text, api.RunRequest{})
	if *result.ExitCode != 0 {
		p.t.Fatalf("%s: status %d: %s", text, *result.ExitCode, result.Stderr)
	}
	return result.Stdout
}

// ended waits for a command's exit, and returns its kept output too.
func (p program) ended(command int) (output string, exit api.GuestExit) {
	p.t.Helper()
	must(p.t, p.Logs(p.t.Context(), "dev", command, api.LogQuery{Follow: true}, func(out api.Output) error {
		if output += string(out.Stdout); out.Exit != nil {
			exit = *out.Exit
		}
		return nil
	}))
	return output, exit
}

// refused checks a failure's status, and that its code or its text has want.
func refused(t *testing.T, err error, status int, want string) {
	t.Helper()
	if failure, ok := errors.AsType[*api.Error](err); !ok || failure.Status != status || failure.Code != want && !strings.Contains(failure.Detail, want) {
		t.Errorf("got %#v, want %d and %q", err, status, want)
	}
}

func second[T any](_ T, err error) error { return err }

func TestPlainAPI(t *testing.T) {
	t.Parallel()
	w := newWorld(t, (*lab.Lab).Serve)
	both := desks(w)
	local, remote := both[0].program(t), both[1].program(t)
	spec := api.SandboxSpec{Name: "dev", Driver: lab.Driver, Image: lab.Image, Scratch: 64 << 20}
	var boxes [4]api.Sandbox
	var errs [4]error
	var retries sync.WaitGroup
	for i := range boxes {
		retries.Go(func() { boxes[i], errs[i] = remote.CreateOnce(t.Context(), "key", spec) })
	}
	retries.Wait()
	must(t, errs[:]...)
	for _, box := range boxes {
		equal(t, "a retry's sandbox", box.ID, boxes[0].ID)
	}
	w.box = w.Sandbox(boxes[0].ID)
	refused(t, second(local.CreateOnce(t.Context(), "key", spec)), http.StatusConflict, "is taken") // another caller's key is another key
	refused(t, second(remote.CreateOnce(t.Context(), "key", api.SandboxSpec{})), http.StatusUnprocessableEntity, "another request")
	refused(t, second(remote.CreateOnce(t.Context(), "", spec)), http.StatusBadRequest, "1 to 255")

	testRun(t, local)
	testRunStream(t, remote)
	testFileContent(t, local, "local")
	testFileContent(t, remote, "remote")
	testFileRights(t, remote)
	testFolders(t, local)
	testWatch(t, remote)

	// A command outlives the daemon, and so does the key.
	var command int
	err := remote.RunStream(t.Context(), "dev", script(`cat`, api.RunRequest{KeepInput: true}), func(event api.RunEvent) error {
		command = event.Command
		w.restart()
		return nil
	})
	refused(t, err, http.StatusServiceUnavailable, fmt.Sprintf("command %d runs on", command))
	must(t, local.WriteInput(t.Context(), "dev", command, api.Input{Data: []byte("after"), Close: true}))
	output, exit := local.ended(command)
	equal(t, "its output and status", fmt.Sprint(output, exit.Code), "after0")
	again, err := remote.CreateOnce(t.Context(), "key", spec)
	must(t, err)
	equal(t, "the key's sandbox after a restart", again.ID, w.box.ID)
}

func testRun(t *testing.T, p program) {
	r := p.run(`echo $$ $A $PWD; cat >&2; exit 7`, api.RunRequest{Env: []string{"A=ä"}, Dir: "/tmp", Input: "größe"})
	equal(t, "the result", fmt.Sprint(r.Stdout, r.Stderr, *r.ExitCode), fmt.Sprint(r.PID, " ä /tmp\ngröße7"))
	binary := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("\x00\xff\x80", 100_000)))
	equal(t, "bytes pass in base64", p.run(`cat`, api.RunRequest{Input: binary, Base64: true}).Stdout == binary, true)

	r = p.run(`printf 'ab€cd'; head -c 300000 /dev/zero >&2`, api.RunRequest{MaxOutput: 4, Input: binary})
	equal(t, "the cut", fmt.Sprint(r.Stdout, r.StdoutCut, len(r.Stderr), r.StderrCut), "cd5 4 299996")

	r = p.run(`sleep 600 & wait`, api.RunRequest{Timeout: api.Duration(50 * time.Millisecond)})
	equal(t, "a timeout", fmt.Sprint(r.TimedOut, *r.ExitCode), "true 137")
	equal(t, "another kill is none", p.run(`kill -9 $$`, api.RunRequest{Timeout: api.Duration(time.Hour)}).TimedOut, false)
	r = p.run(`sleep 600`, api.RunRequest{Detach: true, Timeout: api.Duration(50 * time.Millisecond), Tag: "mine", Env: []string{"A=b"}, Dir: "/tmp"})
	_, exit := p.ended(r.Command)
	equal(t, "a detached command's timeout", r.ExitCode == nil && exit.TimedOut, true)
	listed, err := p.Command(t.Context(), "dev", r.Command)
	must(t, err)
	equal(t, "as it is listed", fmt.Sprint(listed.Tag, listed.Env, listed.Dir, listed.PID), fmt.Sprint("mine[A=b]/tmp", r.PID))
	equal(t, "a terminal", p.run(`stty size`, api.RunRequest{Terminal: &api.GuestWindow{Rows: 5, Cols: 9}}).Stdout, "5 9\r\n")

	refused(t, second(p.Run(t.Context(), "dev", api.RunRequest{})), http.StatusBadRequest, "no command")
	refused(t, second(p.Run(t.Context(), "dev", script("", api.RunRequest{Dir: "/missing"}))), http.StatusConflict, "/missing")
	refused(t, second(p.Run(t.Context(), "dev", script("", api.RunRequest{Input: strings.Repeat("x", api.MaxRunInput+1)}))), http.StatusBadRequest, "4 MiB")
}

func testRunStream(t *testing.T, p program) {
	// More than is ever kept, in characters that straddle the frames.
	var text strings.Builder
	var last api.RunEvent
	must(t, p.RunStream(t.Context(), "dev", script(`yes €€ | head -c 2100000; exit 3`, api.RunRequest{}), func(event api.RunEvent) error {
		text.WriteString(event.Stdout)
		last = event
		return nil
	}))
	equal(t, "the whole stream", text.String() == strings.Repeat("€€\n", 300_000) && *last.ExitCode == 3, true)

	for detach, want := range map[bool]syscall.Signal{false: syscall.SIGHUP, true: syscall.SIGTERM} {
		errLeft, command := errors.New("left"), 0
		err := p.RunStream(t.Context(), "dev", api.RunRequest{Args: []string{"sleep", "600"}, Detach: detach}, func(event api.RunEvent) error {
			command = event.Command
			return errLeft
		})
		equal(t, "why it returned", err, errLeft)
		if detach {
			p.sh("true") // time for a hang-up, if there were one
			must(t, p.Signal(t.Context(), "dev", command, want))
		}
		_, exit := p.ended(command)
		equal(t, "the signal after its client left", syscall.Signal(exit.Signal), want)
	}
}
