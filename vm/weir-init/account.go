package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/weirproject/weir/pkg/api"
)

const localHosts = "127.0.0.1\tlocalhost\n::1\tip6-localhost ip6-loopback\n"

// account is a user of the guest.
type account struct {
	Name, Home string
	UID, GID   int
	Groups     []int
}

// writeEtc adds the default user, and what programs expect and the image lacks.
var writeEtc = sync.OnceValue(func() error {
	id := strconv.Itoa(api.GuestUID)
	shell := defaultShell()
	errs := []error{
		addEntries("/etc/passwd",
			"root:x:0:0::/root:"+shell,
			"agent:*:"+id+":"+id+"::/home/agent:"+shell,
			"nobody:x:65534:65534::/nonexistent:/bin/false"),
		addEntries("/etc/group", "root:x:0:", "agent:x:"+id+":", "nogroup:x:65534:"),
	}
	for path, text := range map[string]string{
		"/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\nservices: files\nprotocols: files\n",
		"/etc/hosts":         localHosts,
		// Without capabilities, apt cannot change to a user of its own. Its
		// SRV lookups would be refused, and look like an attempt at something.
		"/etc/apt/apt.conf.d/00weir": "APT::Sandbox::User \"root\";\nAcquire::EnableSrvRecords \"false\";\n",
	} {
		errs = append(errs, supply(path, text))
	}
	if _, err := os.Lstat("/etc/mtab"); errors.Is(err, fs.ErrNotExist) {
		errs = append(errs, os.Symlink("/proc/mounts", "/etc/mtab"))
	}
	return errors.Join(errs...)
})

// supply writes a file that the image lacks.
func supply(path, text string) error {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return replace(path, []byte(text))
}

func writeMachineID() error {
	id := make([]byte, 16)
	_, _ = rand.Read(id)
	return supply("/etc/machine-id", fmt.Sprintf("%x\n", id))
}

func defaultShell() string {
	if _, err := os.Stat("/bin/bash"); err == nil {
		return "/bin/bash"
	}
	return "/bin/sh"
}

// addEntries appends to a table like /etc/passwd those lines whose id it lacks.
func addEntries(path string, lines ...string) error {
	data, _ := readFile(path)
	text, rows := string(data), parseTable(string(data))
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	for _, line := range lines {
		if findRow(rows, strings.Split(line, ":")[2]) == nil {
			text += line + "\n"
		}
	}
	return replace(path, []byte(text))
}

// parseTable returns the rows that have a name, a password, an id and more.
func parseTable(text string) [][]string {
	var rows [][]string
	for line := range strings.Lines(text) {
		row := strings.Split(strings.TrimSpace(line), ":")
		if len(row) < 4 {
			continue
		}
		if _, ok := parseID(row[2]); ok {
			rows = append(rows, row)
		}
	}
	return rows
}

// findRow finds a row by name or by id.
func findRow(rows [][]string, key string) []string {
	column := 0
	if _, ok := parseID(key); ok {
		column = 2
	}
	if i := slices.IndexFunc(rows, func(row []string) bool { return row[column] == key }); i >= 0 {
		return rows[i]
	}
	return nil
}

// parseID takes 31 bits, since the kernel reads the largest id as "no change".
func parseID(text string) (int, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	return int(id), err == nil
}

func findAccount(spec string) (account, error) {
	passwd, _ := readFile("/etc/passwd")
	group, _ := readFile("/etc/group")
	return parseAccount(spec, string(passwd), string(group))
}

// parseAccount reads USER or USER:GROUP, each a name or a number.
func parseAccount(spec, passwd, groups string) (account, error) {
	user, group, _ := strings.Cut(spec, ":")
	user = cmp.Or(user, strconv.Itoa(api.GuestUID))
	uid, ok := parseID(user)
	a := account{Name: user, Home: "/tmp", UID: uid, GID: uid}
	if row := findRow(parseTable(passwd), user); row != nil {
		a.Name = row[0]
		a.UID, _ = parseID(row[2])
		a.GID, ok = parseID(row[3])
		if len(row) > 5 && strings.HasPrefix(row[5], "/") && row[5] != "/nonexistent" {
			a.Home = row[5]
		}
	}
	if !ok {
		return account{}, fmt.Errorf("the image has no user %q", user)
	}
	rows := parseTable(groups)
	if group != "" {
		if row := findRow(rows, group); row != nil {
			group = row[2]
		}
		if a.GID, ok = parseID(group); !ok {
			return account{}, fmt.Errorf("the image has no group %q", group)
		}
		return a, nil
	}
	for _, row := range rows {
		if slices.Contains(strings.Split(row[3], ","), a.Name) {
			gid, _ := parseID(row[2])
			a.Groups = append(a.Groups, gid)
		}
	}
	return a, nil
}
