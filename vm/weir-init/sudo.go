package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"
)

const sudoUsage = "usage: sudo [-EHins] [-u USER] [-g GROUP] [NAME=VALUE...] COMMAND..."

// runInstalled runs the copy of weir-init in sudoBin as the program that name
// stands for. It returns only after a failure.
func runInstalled(name string) error {
	// Ids are changed for this thread alone, and the exec ends the others.
	runtime.LockOSThread()
	if name == "sudo" {
		return sudo(os.Args[1:])
	}
	// The copy is setuid, and its caller chooses the name.
	if err := setID(unix.SYS_SETRESUID, os.Getuid()); err != nil {
		return err
	}
	switch {
	case slices.Contains(runtimes, name):
		return runContainer(name, os.Args[1:])
	case slices.Contains(engines, name):
		return errNoContainers
	}
	return errors.New("there is no such program")
}

// isInstalled tells whether this process was started as one of the programs in sudoBin.
func isInstalled(name string) bool {
	return os.Geteuid() != os.Getuid() || name == "sudo" || slices.Contains(runtimes, name) || slices.Contains(engines, name)
}

type sudoOptions struct {
	user, group, dir                       string
	keepHome, login, shell, list, optional bool
	assignments, command                   []string
}

// parseSudo takes the options of the real sudo that scripts use.
func parseSudo(args []string) (o sudoOptions, err error) {
	f := pflag.NewFlagSet("sudo", pflag.ContinueOnError)
	f.SetOutput(io.Discard)
	f.SetInterspersed(false)
	f.StringVarP(&o.user, "user", "u", "0", "")
	f.StringVarP(&o.group, "group", "g", "", "")
	f.StringVarP(&o.dir, "chdir", "D", "", "")
	f.BoolVarP(&o.login, "login", "i", false, "")
	f.BoolVarP(&o.shell, "shell", "s", false, "")
	f.BoolVarP(&o.list, "list", "l", false, "")
	setHome := f.BoolP("set-home", "H", false, "")
	preserved := f.StringP("preserve-env", "E", "", "")
	f.Lookup("preserve-env").NoOptDefVal = "HOME"
	// These concern the password, of which there is none.
	f.StringP("prompt", "p", "", "")
	for name, letter := range map[string]string{"non-interactive": "n", "stdin": "S", "askpass": "A"} {
		f.BoolP(name, letter, false, "")
	}
	for name, letter := range map[string]string{"validate": "v", "reset-timestamp": "k", "remove-timestamp": "K"} {
		f.BoolVarP(&o.optional, name, letter, false, "")
	}
	if err := f.Parse(args); err != nil {
		return o, fmt.Errorf("%w\n%s", err, sudoUsage)
	}
	o.keepHome = slices.Contains(strings.Split(*preserved, ","), "HOME") && !*setHome && !o.login
	for o.command = f.Args(); len(o.command) > 0 && isAssignment(o.command[0]); o.command = o.command[1:] {
		o.assignments = append(o.assignments, o.command[0])
	}
	if len(o.command) == 0 && !o.login && !o.shell && !o.list && !o.optional {
		return o, errors.New(sudoUsage) //nolint:staticcheck // a usage line
	}
	return o, nil
}

func isAssignment(word string) bool {
	name, _, ok := strings.Cut(word, "=")
	return ok && name != "" && !strings.Contains(name, "/")
}

// sudo runs a command as another user. It keeps the environment, which holds
// the placeholders and names Weir's CA, and from which root needs no shelter.
func sudo(args []string) error {
	uid := strconv.Itoa(os.Getuid())
	if sudoer, _ := os.ReadFile(sudoerFile); uid != "0" && uid != string(sudoer) {
		return errors.New("only the sandbox's own user may use sudo")
	}
	o, err := parseSudo(args)
	if err != nil {
		return err
	}
	if o.list {
		fmt.Println(cmp.Or(strings.Join(o.command, " "), "(ALL : ALL) NOPASSWD: ALL"))
	}
	if o.list || len(o.command) == 0 && !o.login && !o.shell {
		os.Exit(0)
	}
	caller, err := findAccount(uid)
	if err != nil {
		return err
	}
	target, err := findAccount(strings.TrimPrefix(o.user, "#") + ":" + strings.TrimPrefix(o.group, "#"))
	if err != nil {
		return err
	}

	env := append(callerEnv(), "USER="+target.Name, "LOGNAME="+target.Name,
		"SUDO_USER="+caller.Name, "SUDO_UID="+uid, "SUDO_GID="+strconv.Itoa(os.Getgid()), "PATH="+withSystemPath(os.Getenv("PATH")))
	if !o.keepHome {
		env = append(env, "HOME="+target.Home)
	}
	plan := &launchPlan{Args: o.arguments(), Env: lastWins(append(env, o.assignments...))}
	if err := become(target); err != nil {
		return err
	}
	if o.login {
		_ = os.Chdir(target.Home) // as in a login, a missing home is no failure
	}
	if o.dir != "" {
		if err := os.Chdir(o.dir); err != nil {
			return err
		}
	}
	path, err := lookPath(plan)
	if err == nil {
		err = syscall.Exec(path, plan.Args, plan.Env)
	}
	if errors.Is(err, exec.ErrNotFound) {
		err = errors.New("command not found")
	}
	return fmt.Errorf("%s: %w", plan.Args[0], err)
}

// arguments returns the command, within a shell if one was asked for.
func (o sudoOptions) arguments() []string {
	if !o.login && !o.shell {
		return o.command
	}
	args := []string{defaultShell()}
	if o.login {
		args = append(args, "-l")
	}
	if len(o.command) == 0 {
		return args
	}
	return slices.Concat(args, []string{"-c", `"$@"`, "sudo"}, o.command)
}

// callerEnv leaves out the variable that Go adds in a setuid program.
func callerEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(pair string) bool { return pair == "GOTRACEBACK=none" })
}

// withSystemPath appends the system's folders that a PATH lacks. dpkg insists on them.
func withSystemPath(path string) string {
	dirs := filepath.SplitList(path)
	for _, dir := range filepath.SplitList(defaultPath) {
		if !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return strings.Join(dirs, ":")
}
