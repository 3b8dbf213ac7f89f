package broker

import (
	"fmt"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/match"
)

// askPassHead reads the prompts of git and git-lfs, which look like
// "Password for 'https://name@host:port/path': ". Git turns to GIT_ASKPASS
// after its credential helpers, so a guest's own configuration comes first.
const askPassHead = `#!/bin/sh
# Written by Weir. Answers git's prompts with the placeholder for a host.
prompt=$1
url=${prompt#*[\'\"]}
url=${url%[\'\"]*}
host=${url#*://}
case $host in */*@*) exit 1 ;; esac # a user name that poses as a host
host=${host%%/*}
host=${host##*@}
host=$(printf %s "${host%:*}" | tr A-Z a-z)

# offer SCHEME HOSTS EXCEPT PLACEHOLDER
offer() {
	case $url in https://* | "$1"://*) ;; *) return ;; esac
	case $host in $3) return ;; $2) ;; *) return ;; esac
	case $prompt in
	Username*) echo x-access-token ;;
	Password*) printf '%s\n' "$4" ;;
	*) exit 1 ;;
	esac
	exit 0
}
`

// askPass returns the program that gives git the wallet's tokens, if it has
// any. A token that names a host comes before one whose pattern covers it.
func (w *Wallet) askPass() []File {
	var names, patterns strings.Builder
	for _, h := range w.holdings {
		if _, ok := h.Credential.(*token); !ok {
			continue
		}
		scheme := "https"
		if h.common.allowPlaintext {
			scheme = "http"
		}
		quoted := strings.ReplaceAll(h.Placeholder("secret"), "'", `'\''`)
		for _, host := range h.Hosts().Patterns() {
			to := &names
			if host.Wildcard() {
				to = &patterns
			}
			if except, ok := shellExcept(host); ok {
				fmt.Fprintf(to, "offer %s '%s' '%s' '%s'\n", scheme, host, except, quoted)
			}
		}
	}
	if names.Len()+patterns.Len() == 0 {
		return nil
	}
	const noAddress = "case $host in *[!0-9.]*) ;; *) exit 1 ;; esac # no pattern covers an address\n"
	script := askPassHead + names.String() + noAddress + patterns.String() + "exit 1\n"
	return []File{{Path: api.GuestAskPass, Content: []byte(script), Mode: 0o755}}
}

// shellExcept returns the hosts that a shell would wrongly match with the
// pattern, since its * also spans dots. It fails where a shell cannot tell.
func shellExcept(host *match.Host) (string, bool) {
	switch text := host.String(); {
	case strings.ContainsAny(text, "/:"):
		return "", false
	case strings.Contains(text, "**"):
		return "", strings.Count(text, "*") == 2
	case host.Wildcard():
		return strings.Repeat("*.", strings.Count(text, ".")+1) + "*", true
	}
	return "", true
}
