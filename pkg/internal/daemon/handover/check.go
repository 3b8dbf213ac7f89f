package handover

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// CheckFlag has `weir serve` read a Question, write an Answer and exit. It is a
// flag, which a release that knows no hand-over refuses, where it would ignore a variable.
const CheckFlag = "handover-check"

// maxOutput is how much is kept of each stream of a check.
const maxOutput = 16 << 10

// Question describes the running daemon to the binary that is to replace it.
type Question struct {
	// NodeVersion is the version of what the node will hand over.
	NodeVersion int    `json:"node_version"`
	StateDir    string `json:"state_dir"`
	Socket      string `json:"socket"`
	// HasInit says that the running daemon finds a weir-init.
	HasInit bool `json:"has_init"`
}

// Answer is the word of a binary that it can take over.
type Answer struct {
	Version string `json:"weir_version"`
	// Deadline is the upgrade_deadline of the settings as they are now.
	Deadline api.Duration `json:"deadline"`
}

// Checked is a binary that has passed its check.
type Checked struct{ file fs.FileInfo }

// Check runs the installed binary with the daemon's own arguments, to have it check itself.
func (p *Process) Check(ctx context.Context, q Question, timeout time.Duration) (Checked, error) {
	file, err := os.Stat(p.program)
	var answer Answer
	if err == nil {
		answer, err = ask(ctx, p.program, q, timeout)
	}
	if path, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("cannot be run: %w", path.Err)
	}
	if err != nil {
		return Checked{}, fmt.Errorf("%s %w", p.program, err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	u := &p.upgrades[len(p.upgrades)-1]
	u.To, u.Deadline = answer.Version, cmp.Or(u.Deadline, &answer.Deadline)
	return Checked{file}, nil
}

func ask(ctx context.Context, program string, q Question, timeout time.Duration) (answer Answer, err error) {
	question, err := json.Marshal(q)
	if err != nil {
		return answer, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var stdout, stderr head
	cmd := exec.CommandContext(ctx, program, slices.Concat(os.Args[1:], []string{"--" + CheckFlag})...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(question), &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	if err := cmd.Start(); err != nil {
		return answer, err
	}
	err = cmd.Wait()
	said := strings.TrimSpace(string(stderr))
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return answer, fmt.Errorf("did not finish its check within %v", timeout)
	case strings.Contains(said, "unknown flag: --"+CheckFlag):
		return answer, errors.New("is an older release, which cannot take over a running daemon")
	case err != nil:
		if _, reason, ok := strings.Cut(said, "weir: error: "); ok {
			said = reason
		}
		return answer, fmt.Errorf("failed its check: %s", cmp.Or(said, err.Error()))
	case json.Unmarshal(stdout, &answer) != nil || answer.Version == "":
		return answer, errors.New("does not answer as Weir does")
	}
	return answer, nil
}

func (c Checked) unchanged(program string) error {
	now, err := os.Stat(program)
	if err == nil && (!os.SameFile(c.file, now) || !now.ModTime().Equal(c.file.ModTime())) {
		return errors.New("it was replaced after its check")
	}
	return err
}

// head keeps the start of a stream.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), maxOutput-len(*h))]...)
	return len(p), nil
}
