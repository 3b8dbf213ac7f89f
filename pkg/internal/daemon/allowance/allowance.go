// Package allowance checks and combines what an operator grants to developers.
// It must not know how an allowance is enforced, or who holds it.
package allowance

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/weirproject/weir/pkg/api"
)

// Limits on an allowance itself.
const (
	MaxEntries = 1000
	MaxTags    = 16
	maxText    = 256
)

// Default holds the limits of a developer for whom nothing sets any. It grants no policy.
var Default = api.Allowance{
	MaxSandboxes: 8, MaxSnapshots: 16, MaxDisk: 64 << 30,
	MaxCPUs: 4, MaxMemory: 8 << 30, MaxScratch: 16 << 30, MaxTTL: api.Duration(7 * 24 * time.Hour),
}

var (
	validTag      = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._/-]{0,62}$`)
	validRegistry = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]*(:[0-9]+)?(/[a-z0-9][a-z0-9._-]*)*$`)
)

// Check says what is wrong with an allowance.
func Check(a api.Allowance) error {
	switch {
	case a.MaxSandboxes < 0 || a.MaxSnapshots < 0 || a.MaxDisk < 0 || a.MaxCPUs < 0 || a.MaxMemory < 0 || a.MaxScratch < 0 || a.MaxTTL < 0:
		return errors.New("a developer's limits cannot be negative")
	case max(len(a.Policies), len(a.Registries), len(a.Snapshots)) > MaxEntries || len(a.Tags) > MaxTags:
		return fmt.Errorf("a developer is granted at most %d policies, %[1]d registries, %[1]d snapshots and %d tags", MaxEntries, MaxTags)
	}
	for _, name := range slices.Concat(a.Policies, a.Snapshots) {
		if name == "" || len(name) > maxText {
			return fmt.Errorf("%.80q is not the name of a policy or a snapshot", name)
		}
	}
	for _, registry := range a.Registries {
		if len(registry) > maxText || !validRegistry.MatchString(registry) {
			return fmt.Errorf("%.80q is not a registry's host in lower case, with or without the start of a path, such as registry.example.com/team", registry)
		}
	}
	for key, value := range a.Tags {
		if !validTag.MatchString(key) || len(value) > maxText || !utf8.ValidString(value) {
			return fmt.Errorf("the tag %.80q: a key is up to 63 letters, digits, and . _ / -, and a value up to %d bytes of text", key, maxText)
		}
		if strings.HasPrefix(key, api.DeveloperTagPrefix) {
			return fmt.Errorf("the tag %q: keys that begin with %q are for developers to set", key, api.DeveloperTagPrefix)
		}
	}
	return nil
}

// Over returns base with all that a grants added to it, and with the limits that a sets.
func Over(a, base api.Allowance) api.Allowance {
	union := func(x, y []string) []string { return slices.Compact(slices.Sorted(slices.Values(slices.Concat(x, y)))) }
	tags := map[string]string{}
	maps.Copy(tags, base.Tags)
	maps.Copy(tags, a.Tags)
	return api.Allowance{
		Policies: union(a.Policies, base.Policies), Registries: union(a.Registries, base.Registries),
		Snapshots: union(a.Snapshots, base.Snapshots), Tags: tags,
		MaxSandboxes: cmp.Or(a.MaxSandboxes, base.MaxSandboxes), MaxSnapshots: cmp.Or(a.MaxSnapshots, base.MaxSnapshots),
		MaxDisk: cmp.Or(a.MaxDisk, base.MaxDisk), MaxCPUs: cmp.Or(a.MaxCPUs, base.MaxCPUs), MaxMemory: cmp.Or(a.MaxMemory, base.MaxMemory),
		MaxScratch: cmp.Or(a.MaxScratch, base.MaxScratch), MaxTTL: cmp.Or(a.MaxTTL, base.MaxTTL),
	}
}

// Describe says what an allowance sets, in one line.
func Describe(a api.Allowance) string {
	var parts []string
	add := func(set bool, format string, value any) {
		if set {
			parts = append(parts, fmt.Sprintf(format, value))
		}
	}
	add(len(a.Policies) > 0, "policies %s", strings.Join(a.Policies, " "))
	add(len(a.Registries) > 0, "registries %s", strings.Join(a.Registries, " "))
	add(len(a.Snapshots) > 0, "snapshots %s", strings.Join(a.Snapshots, " "))
	for _, key := range slices.Sorted(maps.Keys(a.Tags)) {
		add(true, "tag %s", key+"="+a.Tags[key])
	}
	add(a.MaxSandboxes > 0, "%d sandboxes", a.MaxSandboxes)
	add(a.MaxSnapshots > 0, "%d snapshots", a.MaxSnapshots)
	add(a.MaxDisk > 0, "%d MiB of disk", a.MaxDisk>>20)
	add(a.MaxCPUs > 0, "%d CPUs", a.MaxCPUs)
	add(a.MaxMemory > 0, "%d MiB of memory", a.MaxMemory>>20)
	add(a.MaxScratch > 0, "%d MiB of scratch", a.MaxScratch>>20)
	add(a.MaxTTL > 0, "TTL %v", time.Duration(a.MaxTTL))
	return strings.Join(parts, ", ")
}
