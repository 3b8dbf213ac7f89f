package command

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

// parsed is a flag whose every value goes to a function.
type parsed struct {
	kind string
	set  func(string) error
}

func (p parsed) String() string     { return "" }
func (p parsed) Type() string       { return p.kind }
func (p parsed) Set(s string) error { return p.set(s) }

func durationFlag(to *api.Duration) parsed {
	return parsed{"duration", func(s string) error {
		d, err := hclfile.ParseDuration(s)
		*to = api.Duration(d)
		return err
	}}
}

func sizeFlag(to *int64) parsed {
	return parsed{"size", func(s string) (err error) {
		*to, err = hclfile.ParseSize(s)
		return err
	}}
}

// envFlag takes K=V, or K alone for the value that K has here.
func envFlag(to *[]string) parsed {
	return parsed{"K=V", func(s string) error {
		if !strings.Contains(s, "=") {
			value, ok := os.LookupEnv(s)
			if !ok {
				return fmt.Errorf("it is not K=V, and no such variable is set")
			}
			s += "=" + value
		}
		*to = append(*to, s)
		return nil
	}}
}

func tagFlag(to *map[string]string) parsed {
	return parsed{"K=V", func(s string) error {
		key, value, ok := strings.Cut(s, "=")
		if !ok {
			return fmt.Errorf("it is not K=V")
		}
		if *to == nil {
			*to = map[string]string{}
		}
		(*to)[key] = value
		return nil
	}}
}

// lifeFlags adds the flags that a fork takes too.
func lifeFlags(cmd *cobra.Command, spec *api.SandboxSpec) {
	f := cmd.Flags()
	f.StringVar(&spec.Name, "name", "", "a `name` that works in place of the id")
	f.Var(envFlag(&spec.Env), "env", "set a variable in the sandbox (repeatable)")
	f.Var(tagFlag(&spec.Tags), "tag", "tag the sandbox, for rules and the flow log (repeatable)")
	f.Var(parsed{"duration", func(s string) error {
		spec.TTL = new(api.Duration)
		return durationFlag(spec.TTL).Set(s)
	}}, "ttl", "remove the sandbox after this long; 0: never (default 1h)")
	f.Var(durationFlag(&spec.Idle), "idle", "sleep on disk after this long with no command or traffic")
}

// sandboxFlags adds the flags that describe a sandbox, and returns what they fill.
func sandboxFlags(cmd *cobra.Command) *api.SandboxSpec {
	spec, f := &api.SandboxSpec{}, cmd.Flags()
	f.SortFlags = false
	f.StringVar(&spec.Policy, "policy", "", "the policy's `name` (default: the only one)")
	f.StringVar(&spec.Driver, "driver", "", "the driver's `name`: firecracker (default) or namespace")
	f.StringVar(&spec.Image, "image", "", "the image's `ref`, or \"host\" for this host's programs")
	f.StringVar(&spec.From, "from", "", "start from a `snapshot`")
	f.Var(parsed{"SRC:DST", func(s string) error {
		mount, err := parseMount(s)
		spec.Mounts = append(spec.Mounts, mount)
		return err
	}}, "mount", "show a file or folder to the sandbox, read-only (repeatable)")
	diskFlags(cmd, spec)
	lifeFlags(cmd, spec)
	f.StringVar(&spec.User, "user", "", "the `user` that commands run as (default: the image's, or an unprivileged one)")
	f.BoolVar(&spec.Sudo, "sudo", false, "let the user become root with sudo, to install packages or, in a microVM, run containers")
	f.StringVar(&spec.Dir, "workdir", "", "the `folder` that commands start in")
	f.IntVar(&spec.CPUs, "cpus", 0, "the number of CPUs")
	f.Var(sizeFlag(&spec.Memory), "memory", "the memory, such as 512M")
	f.Var(sizeFlag(&spec.Scratch), "scratch", "the writable space (default 1G)")
	f.IntVar(&spec.Processes, "processes", 0, "the most processes and threads (default 4096)")
	f.Var(sizeFlag(&spec.Bandwidth), "bandwidth", "the most bytes a second, in each direction")
	f.StringVar((*string)(&spec.Syscalls), "syscalls", "", "which system calls to log; the `mode` is off, notable (default) or all")
	return spec
}

// parseMount splits at the last colon, so that the source may hold one.
func parseMount(s string) (api.Mount, error) {
	if strings.HasSuffix(s, ":rw") {
		return api.Mount{}, fmt.Errorf("mounts are always read-only; take results out with `weir cp`")
	}
	s = strings.TrimSuffix(s, ":ro")
	i := strings.LastIndex(s, ":")
	if i <= 0 || !strings.HasPrefix(s[i+1:], "/") {
		return api.Mount{}, fmt.Errorf("it is not SRC:DST with an absolute DST, such as ./src:/src")
	}
	source, err := filepath.Abs(s[:i])
	return api.Mount{Source: source, Target: s[i+1:]}, err
}
