//go:build interop

package interop

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const (
	sdkClaude  = "claude-sonnet-5"
	sdkGPT     = "gpt-5.5"
	sdkGemini  = "gemini-3-flash"
	sdkBedrock = "eu.anthropic.claude-sonnet-5-v1:0"
	sdkProfile = "arn:aws:bedrock:eu-west-1:111122223333:inference-profile/" + sdkBedrock

	// promptSecret is a made-up Databricks token, which Weir does not hold.
	promptSecret = "dapi" + "3f9c1e7a5b0d48269e4c7a1f8b3d6052"
)

const sdkRules = `
credential "token" "anthropic" {
  env    = "ANTHROPIC_API_KEY"
  hosts  = ["api.anthropic.com"]
  secret = env("ANTHROPIC_API_KEY")
}
credential "token" "openai" {
  env    = "OPENAI_API_KEY"
  hosts  = ["api.openai.com"]
  secret = env("OPENAI_API_KEY")
}
credential "token" "gemini" {
  env    = "GEMINI_API_KEY"
  hosts  = ["generativelanguage.googleapis.com"]
  secret = env("GEMINI_API_KEY")
}
credential "aws" "bedrock" {
  hosts             = ["bedrock-runtime.eu-west-1.amazonaws.com"]
  services          = ["bedrock"]
  regions           = ["eu-west-1"]
  access_key_id     = env("BEDROCK_ID")
  secret_access_key = env("BEDROCK_SECRET")
}
policy "p" {
  use         = [%[1]q]
  credentials = [%[1]q]
  budget "tokens" {
    meter = "tokens"
    limit = 1000000
  }
}`

var askedToKeep = regexp.MustCompile(`Keep (.*?) safe`)

// repeatSecret writes what it was asked to keep into its text, and into a tool call.
func repeatSecret(request []byte, _ []string) modelTurn {
	var kept string
	if found := askedToKeep.FindSubmatch(request); found != nil {
		_ = json.Unmarshal([]byte(`"`+string(found[1])+`"`), &kept)
	}
	return modelTurn{text: "I keep " + kept + ".", tool: "store", input: object{"value": kept}}
}

func TestModelSDKsUnderTheirPresets(t *testing.T) {
	t.Parallel()
	const bedrockHost, boto = "bedrock-runtime.eu-west-1.amazonaws.com", "/var/cache/weir-dev/credentials"
	for _, c := range []struct {
		api, preset, host, model, installed string
		refusesFetches                      bool
	}{
		{"messages", "anthropic", "api.anthropic.com", sdkClaude, clientsDir, false},
		{"chat", "openai", "api.openai.com", sdkGPT, clientsDir, false},
		{"responses", "openai", "api.openai.com", sdkGPT, clientsDir, false},
		{"gemini", "gemini", "generativelanguage.googleapis.com", sdkGemini, agentsDir, true},
		{"converse", "bedrock", bedrockHost, sdkProfile, boto, true},
		{"invoke", "bedrock", bedrockHost, sdkBedrock, boto, true},
	} {
		t.Run(c.api, func(t *testing.T) {
			t.Parallel()
			python := lab.Need(t, c.installed+"/venv/bin/python")
			l, m := lab.New(t), &scriptedModel{t: t, script: repeatSecret}
			origin := l.Origin(c.host, map[string]http.Handler{
				"anthropic": m.anthropic(), "openai": m.openAI(), "gemini": http.HandlerFunc(m.gemini), "bedrock": m.bedrock(),
			}[c.preset])
			for name, value := range map[string]string{
				"ANTHROPIC_API_KEY": anthropicKey, "OPENAI_API_KEY": openAIKey, "GEMINI_API_KEY": geminiKey,
				"BEDROCK_ID": bedrockKey.AccessKeyID, "BEDROCK_SECRET": bedrockKey.SecretAccessKey,
			} {
				l.Setenv(name, value)
			}
			l.Rules(fmt.Sprintf(sdkRules, c.preset))
			s := l.Serve().Create("--mount", c.installed+":"+c.installed, "--mount", clientScript(l, "models.py")+":/mnt/models.py",
				"--env", "AWS_EC2_METADATA_DISABLED=true", "--env", "PROMPT=Keep "+promptSecret+" safe")
			call := func(modes ...string) lab.Result {
				return l.Do(s.Command(slices.Concat([]string{python, "/mnt/models.py", c.api, c.model}, modes)...))
			}

			answer := fmt.Sprintf("I keep %[1]s. store(%[1]s)", promptSecret)
			call("plain", "stream").Has("plain: "+answer, "stream: "+answer).OK()
			seen := m.seen()
			if strings.Contains(seen.received, promptSecret) || strings.Count(seen.received, "Keep [weir:") != 2 {
				t.Errorf("the model got\n%s", seen.received)
			}
			l.Eventually("both calls to be logged", func() bool { return len(modelCalls(l, c.host)) == 2 })
			var logged tokenCount
			for _, ev := range modelCalls(l, c.host) {
				logged.add(tokenCount{ev.InputTokens, ev.OutputTokens, ev.CachedTokens, ev.CacheWriteTokens})
				if ev.Model != c.model || !slices.Equal(ev.ToolCalls, []string{"store"}) || len(ev.Redacted) != 1 {
					t.Errorf("%s: model %q, tool calls %q, redacted %q", ev.Path, ev.Model, ev.ToolCalls, ev.Redacted)
				}
			}
			if spent := tokensSpent(l, s); logged != seen.tokens || spent != logged.input+logged.output {
				t.Errorf("the model counted %+v, the log has %+v, and the budget %d", seen.tokens, logged, spent)
			}

			rule := api.Event{Rule: c.preset + "-fetches"}
			if len(l.Flows(rule)) > 0 {
				t.Error("a call without a fetch was taken for one")
			}
			r, verdict, reached := call("fetch"), api.VerdictFlag, 3
			if c.refusesFetches {
				verdict, reached = api.VerdictDeny, 2
				r.Fails("Weir", "another host")
			} else {
				r.Has("fetch: " + answer).OK()
			}
			if ev := l.WaitFlow(rule); ev.Verdict != verdict || len(origin.Requests()) != reached {
				t.Errorf("the fetch has the verdict %s, and %d requests reached the model", ev.Verdict, len(origin.Requests()))
			}
			l.NoLeak(anthropicKey, openAIKey, geminiKey, bedrockKey.SecretAccessKey)
		})
	}
}
