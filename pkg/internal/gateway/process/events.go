package process

import (
	"regexp"
	"strings"

	"github.com/weirproject/weir/pkg/api"
)

// logEvent records an event of the daemon's. Only a gateway knows every secret, so it does the masking.
func (g *gateway) logEvent(ev *api.Event) {
	for i, arg := range ev.Args {
		ev.Args[i] = g.mask(arg)
	}
	ev.Process, ev.Command = g.mask(ev.Process), g.mask(ev.Command)
	g.registry.Log(ev)
}

func (g *gateway) mask(arg string) string { return redactArgument(g.registry.Scanner().Mask(arg)) }

var (
	urlPassword = regexp.MustCompile(`(://[^\s/:@]*:)[^\s/@]+@`)
	urlQuery    = regexp.MustCompile(`(://[^\s?]*\?)[^\s'"]+`)
	cutWord     = regexp.MustCompile(`[\w+/=.-]{1,256}…$`)
)

// redactArgument keeps out of an argument what the flow log never shows of a URL, and
// the start of a secret that was cut in two, which no mask would know.
func redactArgument(arg string) string {
	if strings.Contains(arg, "://") {
		arg = urlQuery.ReplaceAllString(urlPassword.ReplaceAllString(arg, "$1…@"), "$1…")
	}
	if strings.HasSuffix(arg, "…") {
		arg = cutWord.ReplaceAllString(arg, "…")
	}
	return arg
}
