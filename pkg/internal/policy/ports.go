package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/protocol"
)

// ports is a list of ranges. An empty list has every port.
type ports []portSpan

type portSpan struct{ from, to uint16 }

// defaultPorts returns the ports of a rule that names none, or nil if it has to.
func defaultPorts(name Protocol) (list ports) {
	if p := protocol.Named(name); p != nil {
		for _, port := range p.Ports {
			list = append(list, portSpan{port, port})
		}
	}
	return list
}

var webPorts = defaultPorts(HTTP)

// parsePorts parses "443" or "8000-8099".
func parsePorts(s string) (portSpan, error) {
	first, last, isRange := strings.Cut(s, "-")
	if !isRange {
		last = first
	}
	from, err := strconv.ParseUint(first, 10, 16)
	to, err2 := strconv.ParseUint(last, 10, 16)
	if err != nil || err2 != nil || from == 0 || from > to {
		return portSpan{}, fmt.Errorf(`%q is not a port from 1 to 65535, or a range such as "8000-8099"`, s)
	}
	return portSpan{uint16(from), uint16(to)}, nil
}

func (ps ports) has(port uint16) bool {
	return len(ps) == 0 || slices.ContainsFunc(ps, func(s portSpan) bool { return s.from <= port && port <= s.to })
}

func (ps ports) meets(other ports) bool {
	return len(ps) == 0 || len(other) == 0 || slices.ContainsFunc(ps, func(a portSpan) bool {
		return slices.ContainsFunc(other, func(b portSpan) bool { return a.from <= b.to && b.from <= a.to })
	})
}

// without returns what is left of a list that is not empty. Here alone an
// empty result means no port.
func (ps ports) without(other ports) ports {
	if len(other) == 0 {
		return nil
	}
	for _, cut := range other {
		var left ports
		for _, s := range ps {
			if s.from < cut.from {
				left = append(left, portSpan{s.from, min(s.to, cut.from-1)})
			}
			if s.to > cut.to {
				left = append(left, portSpan{max(s.from, cut.to+1), s.to})
			}
		}
		ps = left
	}
	return ps
}

func (ps ports) String() string {
	var words []string
	for _, s := range ps {
		word := strconv.Itoa(int(s.from))
		if s.to != s.from {
			word += "-" + strconv.Itoa(int(s.to))
		}
		words = append(words, word)
	}
	return strings.Join(words, ", ")
}
