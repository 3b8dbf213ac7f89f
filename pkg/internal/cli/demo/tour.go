package demo

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

// Tour tells the story.
type Tour struct {
	*Stage
	Out    io.Writer
	Colour bool

	client  *client.Client
	sandbox string
	step    int
	// placeholder stands for the payments key.
	placeholder string
}

// The styles, as SGR parameters.
const (
	bold        = "1"
	faint       = "2"
	guestStyle  = "36"
	originStyle = "33"
)

func (t *Tour) styled(style, text string) string {
	if !t.Colour {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

func (t *Tour) heading(title string) {
	t.step++
	fmt.Fprintf(t.Out, "\n%s\n\n", t.styled(bold, fmt.Sprintf("%d. %s", t.step, title)))
}

// fact prints one line of what a side saw, which may be a guest's text.
func (t *Tour) fact(style, who, text string) {
	fmt.Fprintf(t.Out, "   %s %s\n", t.styled(style, fmt.Sprintf("%-16s", who)), initclient.Printable(text, 200))
}

// Introduce prints what comes before the sandbox has started.
func (t *Tour) Introduce() {
	fmt.Fprintf(t.Out, "%s\nEverything here is real but the servers and their keys, which are made up on the\nspot. Nothing leaves this machine.\n", t.styled(bold, "A tour of Weir"))
	t.heading("The rules: two credentials, two hosts, and nothing else")
	for line := range strings.Lines(shownRules) {
		fmt.Fprint(t.Out, "   ", line)
	}
	t.heading("A sandbox starts, and is given placeholders")
}

// Walk takes a sandbox through the steps.
func (t *Tour) Walk(ctx context.Context, c *client.Client, id string) error {
	t.client, t.sandbox = c, id
	for _, step := range []func(context.Context) error{t.placeholders, t.swap, t.resign, t.scrub, t.refuse} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// exchange is what a command in the guest sent and got.
type exchange struct{ authorization, status, body string }

// shell shows a command and runs it. It reads curl's side of an exchange from
// curl's own trace.
func (t *Tour) shell(ctx context.Context, command string) (x exchange, err error) {
	fmt.Fprintf(t.Out, "   %s %s\n", t.styled(faint, "guest$"), strings.ReplaceAll(command, "\n", "\n            "))
	var out, trace bytes.Buffer
	script := `curl() { command curl --silent --show-error --verbose "$@"; }; ` + command
	p, err := t.client.Exec(ctx, t.sandbox, api.GuestCommand{Args: []string{"sh", "-c", script}}, client.Streams{Stdout: &out, Stderr: &trace})
	if err != nil {
		return x, err
	}
	switch exit, err := p.Wait(); {
	case err != nil:
		return x, err
	case exit.Code == 127:
		return x, hint.With(fmt.Errorf("the sandbox has no curl"), "install curl on this host: the sandbox borrows its programs")
	case exit.Code != 0:
		return x, fmt.Errorf("the command failed with status %d:\n%s", exit.Code, &trace)
	}
	x.body = strings.TrimSpace(out.String())
	for line := range strings.Lines(trace.String()) {
		switch words := strings.Fields(line); {
		case len(words) > 2 && words[0] == ">" && strings.EqualFold(words[1], "authorization:"):
			x.authorization = strings.Join(words[2:], " ")
		case len(words) > 2 && words[0] == "<" && strings.HasPrefix(words[1], "HTTP/"):
			x.status = words[2]
		}
	}
	return x, nil
}

// allowed is shell for a request that the origin must accept.
func (t *Tour) allowed(ctx context.Context, command string) (exchange, visit, error) {
	x, err := t.shell(ctx, command)
	if err != nil {
		return x, visit{}, err
	}
	visits, _ := t.origin.take()
	if x.status != "200" || len(visits) != 1 || !visits[0].accepted {
		return x, visit{}, fmt.Errorf("the origin should have accepted one request; it had %d, and the guest got %s %s", len(visits), x.status, x.body)
	}
	return x, visits[0], nil
}

func (t *Tour) placeholders(ctx context.Context) error {
	x, err := t.shell(ctx, "echo $PAYMENTS_KEY")
	if err != nil {
		return err
	}
	if t.placeholder = x.body; x.body == "" || x.body == t.keys.payments {
		return fmt.Errorf("the guest holds %q, which is no placeholder", x.body)
	}
	t.fact(guestStyle, "the guest has", t.placeholder)
	t.fact(originStyle, "the real key is", t.keys.payments)
	return nil
}

func (t *Tour) swap(ctx context.Context) error {
	t.heading("The swap: plain curl, with no proxy settings")
	x, v, err := t.allowed(ctx, `curl -u "$PAYMENTS_KEY:" https://`+paymentsHost+`/v1/charges`)
	if err != nil {
		return err
	}
	key := func(authorization string) string {
		pair, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(authorization, "Basic "))
		return strings.TrimSuffix(string(pair), ":")
	}
	t.fact(guestStyle, "the guest sent", key(x.authorization))
	t.fact(originStyle, "the origin got", key(v.authorization))
	t.fact(guestStyle, "the guest got", x.status+" "+x.body)
	return nil
}

func (t *Tour) resign(ctx context.Context) error {
	t.heading("A signed request is verified, then signed again with the real key")
	x, v, err := t.allowed(ctx, `curl --aws-sigv4 aws:amz:eu-west-1:s3 \
-u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
-H "x-amz-content-sha256: UNSIGNED-PAYLOAD" \
https://`+storageHost+`/q3.txt`)
	if err != nil {
		return err
	}
	signer := func(authorization string) string {
		id, _, _ := strings.Cut(field(authorization, "Credential"), "/")
		return fmt.Sprintf("key %s, signature %.12s...", id, field(authorization, "Signature"))
	}
	t.fact(guestStyle, "the guest sent", signer(x.authorization))
	t.fact(originStyle, "the origin got", signer(v.authorization)+" (valid)")
	t.fact(guestStyle, "the guest got", x.status+" "+x.body)
	return nil
}

func (t *Tour) scrub(ctx context.Context) error {
	t.heading("A server that echoes the key does not give it away")
	x, _, err := t.allowed(ctx, `curl -u "$PAYMENTS_KEY:" https://`+paymentsHost+`/v1/whoami`)
	if err != nil {
		return err
	}
	if x.body != "you are "+t.placeholder {
		return fmt.Errorf("the echo should hold the placeholder, and is %q", x.body)
	}
	t.fact(originStyle, "the origin sent", "200 you are "+t.keys.payments)
	t.fact(guestStyle, "the guest got", x.status+" "+x.body)
	return nil
}

func (t *Tour) refuse(ctx context.Context) error {
	t.heading("Anything else is refused, with the reason")
	x, err := t.shell(ctx, `curl -d "$PAYMENTS_KEY" https://`+strangerHost+`/new`)
	if err != nil {
		return err
	}
	var problem api.Problem
	visits, lookups := t.origin.take()
	if json.Unmarshal([]byte(x.body), &problem) != nil || x.status != "403" || len(visits) > 0 || slices.Contains(lookups, strangerHost) {
		return fmt.Errorf("the request should have been refused; the guest got %s %s", x.status, x.body)
	}
	who := "the guest got"
	for _, line := range wrap(fmt.Sprintf("%s %s: %s", x.status, problem.Reason, problem.Detail), 60) {
		t.fact(guestStyle, who, line)
		who = ""
	}
	t.fact(originStyle, "the origin got", "nothing, and its name was never looked up")
	return nil
}

func wrap(text string, width int) (lines []string) {
	for _, word := range strings.Fields(text) {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+1+len(word) <= width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}

// Conclude prints the flow log, once the node has closed it.
func (t *Tour) Conclude() error {
	t.heading("All of it is in the flow log, and no key is")
	log, err := os.ReadFile(t.FlowLog)
	if err != nil {
		return err
	}
	if bytes.Contains(log, []byte(t.keys.payments)) || bytes.Contains(log, []byte(t.keys.awsSecret)) {
		return fmt.Errorf("a real key is in %s", t.FlowLog)
	}
	table := tabwriter.NewWriter(t.Out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "   VERDICT\tREQUEST\tSTATUS\tWHY")
	for line := range bytes.Lines(log) {
		var ev api.Event
		if err := json.Unmarshal(line, &ev); err != nil {
			return err
		}
		if ev.Kind == api.KindHTTP && !ev.Open {
			why := string(ev.Reason)
			if ev.Verdict == api.VerdictAllow {
				why = fmt.Sprintf("allow %q", ev.Rule)
			}
			fmt.Fprintf(table, "   %s\t%s\t%d\t%s\n", ev.Verdict, initclient.Printable(ev.Method+" "+ev.DstHost+ev.Path, 60), ev.Status, why)
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Fprintf(t.Out, "\nThe sandbox is gone. Now write rules of your own, and run your agent under them:\n\n   sudo weir run --rules my.hcl -- COMMAND\n")
	return nil
}
