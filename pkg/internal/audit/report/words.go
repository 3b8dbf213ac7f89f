package report

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"strconv"
	"strings"

	"github.com/weirproject/weir/pkg/api"
)

// Bytes writes a size with its unit.
func Bytes(n int64) string {
	if n < 1024 {
		return fmt.Sprint(n, " B")
	}
	power := min(4, int(math.Log2(float64(n))/10))
	return strconv.FormatFloat(math.Floor(10*float64(n)/math.Pow(1024, float64(power)))/10, 'f', -1, 64) + " " + []string{"", "KiB", "MiB", "GiB", "TiB"}[power]
}

// rounded keeps the millionths that a budget counts in, and not what adding up has left past them.
func rounded(amount float64) float64 { return math.Round(amount*1e6) / 1e6 }

// Amount writes an amount of a budget's, with its unit if the meter has one.
func Amount(amount float64, meter string) string {
	text := strconv.FormatFloat(rounded(amount), 'f', -1, 64)
	switch meter {
	case "bytes":
		return Bytes(int64(amount))
	case "tokens":
		return text + " tokens"
	}
	return text
}

// What says in a few words what a record is about.
func What(ev *api.Event) string {
	target := cmp.Or(ev.DstHost, ev.DstIP)
	if ev.DstPort != 0 && ev.Kind != api.KindDNS && (ev.Kind != api.KindHTTP || ev.DstPort != 443) {
		target += ":" + strconv.Itoa(int(ev.DstPort))
	}
	if place := cmp.Or(ev.Path, ev.Database); place != "" {
		target += "/" + strings.TrimPrefix(place, "/")
	}
	verb := cmp.Or(ev.Method, ev.QType, ev.Syscall, ev.Action, ev.Protocol, string(ev.Kind))
	if ev.Kind == api.KindDNS {
		verb = "lookup"
	}
	return fmt.Sprintf("%.300s", strings.Join(strings.Fields(strings.Join([]string{verb, target, cmp.Or(ev.Statement, strings.Join(ev.Args, " "))}, " ")), " "))
}

// who names an incident's process, with the command that it descends from, or its actor.
func who(i api.Incident) string {
	if i.Process == "" {
		return cmp.Or(i.Actor, i.Command)
	}
	text := fmt.Sprintf("%s (pid %d)", path.Base(i.Process), i.PID)
	if path.Base(i.Command) != path.Base(i.Process) && i.Command != "" {
		text += " under " + path.Base(i.Command)
	}
	return text
}

// why puts an incident's reason, rule and detail together.
func why(i api.Incident) string {
	var parts []string
	if i.Reason != "" && (i.Reason != api.ReasonRule || i.Rule == "") {
		parts = append(parts, string(i.Reason))
	}
	if i.Rule != "" {
		parts = append(parts, "rule "+i.Rule)
	}
	return strings.Trim(strings.Join(parts, ", ")+": "+i.Detail, ": ")
}
