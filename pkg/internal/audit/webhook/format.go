package webhook

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/weirproject/weir/pkg/api"
)

var formats = map[string]func(node string, a api.Approval) ([]byte, error){
	"json":  native,
	"slack": slack,
}

// Formats lists the values of Webhook.Format.
func Formats() []string { return slices.Sorted(maps.Keys(formats)) }

func native(node string, a api.Approval) ([]byte, error) {
	return json.Marshal(api.Notice{Schema: api.NoticeSchema, Type: api.NoticeHeld, Timestamp: a.Created, Node: node, Data: a})
}

// maxSlackText stays under Slack's limit of 3,000 characters for one text.
const maxSlackText = 2900

// slack writes Block Kit. What the guest chose goes only into plain_text, where
// Slack makes no link, mention or markup of it.
func slack(node string, a api.Approval) ([]byte, error) {
	type object = map[string]any
	plain := func(text string) object {
		return object{"type": "section", "text": object{"type": "plain_text", "emoji": false, "text": clip(text)}}
	}
	escape := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace
	title := escape(fmt.Sprintf("Weir on %s holds a request of sandbox %s (policy %s, rule %s)", node, a.Sandbox, a.Policy, a.Rule))
	blocks := []object{
		{"type": "section", "text": object{"type": "mrkdwn", "verbatim": true, "text": "*" + title + "*"}},
		plain("Request: " + a.Summary),
	}
	if a.Query != "" {
		blocks = append(blocks, plain("Query: "+a.Query))
	}
	if a.Truncated {
		blocks = append(blocks, plain("The start of its body:\n"+a.Body))
	} else if a.Body != "" {
		blocks = append(blocks, plain("Body:\n"+a.Body))
	}
	blocks = append(blocks, object{"type": "context", "elements": []object{{
		"type": "mrkdwn", "verbatim": true,
		"text": fmt.Sprintf("`weir approval approve %[1]s` or `weir approval deny %[1]s`. Unanswered, it is refused at %[2]s.",
			escape(a.ID), a.Expires.UTC().Format(time.RFC3339)),
	}}})
	return json.Marshal(object{"text": title, "blocks": blocks, "unfurl_links": false, "unfurl_media": false})
}

// clip cuts text to size and says so. It replaces the characters that could
// hide or reorder what an approver reads.
func clip(text string) string {
	runes := []rune(strings.Map(func(r rune) rune {
		if r == '\n' || r == '\t' || unicode.IsGraphic(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text))
	if len(runes) > maxSlackText {
		return string(runes[:maxSlackText]) + "\n[cut short: see weir approval show]"
	}
	return string(runes)
}
