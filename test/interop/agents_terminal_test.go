//go:build interop

package interop

import (
	"io"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/weirproject/weir/test/internal/lab"
)

// spacing is what a terminal does not show as a letter: escape sequences and white space.
var spacing = regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a\x1b]*(\a|\x1b\\))|\s`)

const enter, up, down = "\r", "\x1b[A", "\x1b[B"

// claudeFirstRun has what Claude Code asks at its first start, with the answers. It then shows claudeReady.
var claudeFirstRun = [][2]string{
	{"Choose the text style", enter}, {"use this API key?", up}, {"Yes", enter},
	{"Press Enter to continue", enter}, {"Trust this folder?", down}, {"Yes", enter},
}

const claudeReady = "for agents"

// terminal is a person at an agent's screen.
type terminal struct {
	*lab.Process
	keyboard io.Writer
	screen   lab.Buffer
	// read is how much the screen had shown at the last key.
	read int
}

// openTerminal runs the manual's command, in a new sandbox, where the agent has never run.
func (l *agentLab) openTerminal() *terminal {
	return inTerminal(l.Lab, l.RunCommand(slices.Concat(l.flags, []string{"-t", "--", l.agent.program})...))
}

func inTerminal(l *lab.Lab, cmd *exec.Cmd) *terminal {
	keyboard, device, err := pty.Open()
	if err == nil {
		err = pty.Setsize(keyboard, &pty.Winsize{Rows: 40, Cols: 120})
	}
	if err != nil {
		l.T.Fatal(err)
	}
	term := &terminal{keyboard: keyboard}
	l.T.Cleanup(func() {
		_, _ = device.Close(), keyboard.Close()
		if l.T.Failed() {
			l.T.Log(term.shown())
		}
	})
	go func() { _, _ = io.Copy(&term.screen, keyboard) }()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = device, device, device
	cmd.Env = append(cmd.Env, "TERM=xterm-256color")
	term.Process = l.Start(cmd)
	return term
}

func (t *terminal) shown() string { return spacing.ReplaceAllString(t.screen.String()[t.read:], "") }

// answer waits for a text, and then presses keys.
func (t *terminal) answer(text, keys string) {
	t.Until("the screen showed "+text, func() bool { return strings.Contains(t.shown(), spacing.ReplaceAllString(text, "")) })
	// Both agents take a key that follows at once for a slip, or for part of a paste.
	time.Sleep(time.Second)
	t.read = len(t.screen.String())
	_, _ = io.WriteString(t.keyboard, keys)
}

func TestAgentStartsInATerminal(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		agent    codingAgent
		firstRun [][2]string
		ready    string
	}{
		{claudeCode, claudeFirstRun, claudeReady},
		{codex, nil, "default · ~"},
	} {
		t.Run(c.agent.program, func(t *testing.T) {
			l := newAgentLab(t, c.agent)
			l.model.follow(func([]byte, []string) modelTurn { return modelTurn{text: "Zürich"} })
			term := l.openTerminal()
			for _, dialog := range c.firstRun {
				term.answer(dialog[0], dialog[1])
			}
			term.answer(c.ready, "Whereabouts?")
			term.answer("Whereabouts?", enter)
			term.answer("Zürich", "")
			if !strings.Contains(l.model.seen().received, "Whereabouts?") {
				t.Error("the model did not get the question")
			}
		})
	}
}
