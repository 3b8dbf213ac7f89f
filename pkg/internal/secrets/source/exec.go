package source

import (
	"context"
	"fmt"
	"os/exec"
	"syscall"
	"time"
)

// execTTL is how long a command's output is used before it is run again.
const execTTL = 10 * time.Second

func fromExec(dir string, args []string) (*Ref, error) {
	return fromText(execTTL, func(ctx context.Context) ([]byte, error) { return runCommand(ctx, dir, args, nil) }), nil
}

// runCommand gives the command Weir's own environment if env is nil.
func runCommand(ctx context.Context, dir string, args, env []string) ([]byte, error) {
	// Standard error is dropped: it may hold the secret, and errors are logged.
	var out boundedOutput
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.WaitDelay = dir, env, &out, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	err := cmd.Run()
	switch {
	case len(out) > MaxSize:
		return nil, errTooLarge
	case ctx.Err() != nil:
		return nil, fmt.Errorf("it did not finish within %v", fetchTimeout)
	}
	return out, err
}

type boundedOutput []byte

func (o *boundedOutput) Write(p []byte) (int, error) {
	if *o = append(*o, p...); len(*o) > MaxSize {
		return 0, errTooLarge
	}
	return len(p), nil
}
