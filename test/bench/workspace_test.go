//go:build bench

package bench

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weirproject/weir/test/internal/lab"
)

func init() {
	rows = append(rows,
		row{name: "workspace", unit: "ms", target: 2, measure: workspaceCopy},
		row{name: "diff", unit: "ms", target: 3, measure: workspaceDiff})
}

const workspaceFiles = 50_000

// largeProject makes a packed repository of small source files, 2.5 KiB on average and 20 to a folder.
func largeProject(t *testing.T) (*lab.Lab, *lab.Daemon, string) {
	l := lab.New(t)
	l.Rules(`policy "closed" {}`)
	l.Settings(`disks { size = "2G" }`)
	top, random := l.Path("project"), rand.New(rand.NewPCG(1, 1))
	for i := range workspaceFiles {
		dir := filepath.Join(top, fmt.Sprintf("area%d/package%d", i/1000, i/20))
		if i%20 == 0 {
			check(t, os.MkdirAll(dir, 0o755))
		}
		var text []byte
		for range 1 + int(random.ExpFloat64()*64) {
			text = fmt.Appendf(text, "\tvalue%d := compute(input%d, %d)\n", random.IntN(1000), random.IntN(1000), random.IntN(100000))
		}
		check(t, os.WriteFile(fmt.Sprintf("%s/file%d.go", dir, i), text, 0o644))
	}
	// With bigFileThreshold, git writes one pack and no loose objects.
	l.Do(l.Host.Command("sh", "-ec", `cd project; printf 'node_modules/\n*.log\n/dist\n.env\n' >.gitignore; git init -q
		git -c core.bigFileThreshold=1 add -A; git -c user.name=a -c user.email=a@example.com -c gc.auto=0 commit -qm first
		git repack -qd --window=0; sleep 1; git status --short; sync -f .`)).OK()
	return l, l.Serve(), top
}

// cost is a command's time, and the CPU time of all that worked for it, in milliseconds.
type cost struct{ wall, cpu float64 }

func timed(l *lab.Lab, cmd *exec.Cmd) (string, cost) {
	began := time.Now()
	out := l.Do(cmd).OK()
	return out, cost{time.Since(began).Seconds() * 1000, (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds() * 1000}
}

// statCPU adds up the milliseconds of a process and of the children that it has waited for.
func statCPU(fields []string) (ms float64) {
	for _, field := range fields {
		ticks, _ := strconv.ParseFloat(field, 64)
		ms += 10 * ticks
	}
	return ms
}

func daemonCPU(d *lab.Daemon) float64 { return statCPU(lab.Stat(d.Cmd.Process.Pid)[14:18]) }

// guestCPU is that of weir-init, which waits for every command.
func guestCPU(box *lab.Sandbox) float64 {
	return statCPU(strings.Fields(box.Exec(`sed 's/.*) //' /proc/1/stat`).OK())[11:15])
}

// againstTool scores Weir's time against a tool's, and logs each round.
func againstTool(t *testing.T, tool string, round func() (weir, other cost)) result {
	var walls, otherWalls, cpus, otherCPUs []float64
	for range cmp.Or(*rounds, either(7, 3)) {
		weir, other := round()
		t.Logf("weir: %.0f ms, %.0f of CPU; %s: %.0f ms, %.0f of CPU", weir.wall, weir.cpu, tool, other.wall, other.cpu)
		walls, otherWalls, cpus, otherCPUs = append(walls, weir.wall), append(otherWalls, other.wall), append(cpus, weir.cpu), append(otherCPUs, other.cpu)
	}
	return result{
		figures: map[string]float64{"weir": median(walls)}, scores: ratios(walls, otherWalls),
		against: fmt.Sprintf("× %s (CPU time: %.2f ×)", tool, median(ratios(cpus, otherCPUs))),
	}
}

// workspaceCopy times all of `weir create --workspace`. Unlike cp, that also starts a sandbox and flushes the copy to disk.
func workspaceCopy(t *testing.T) result {
	l, d, top := largeProject(t)
	round := 0
	return againstTool(t, "cp -a", func() (weir, cp cost) {
		// The copies stay until the end: ext4 is slow to make files where it has just deleted many.
		round++
		_, cp = timed(l, l.Host.Command("cp", "-a", top, fmt.Sprint(top, round)))
		l.Do(l.Host.Command("sync", "-f", top)).OK()

		before := daemonCPU(d)
		id, weir := timed(l, l.Command("create", "--driver", lab.Driver, "--image", lab.Image, "--workspace", top))
		weir.cpu += daemonCPU(d) - before + guestCPU(l.Sandbox(id))
		if got := l.Sandbox(id).Exec(`find . -name '*.go' | wc -l`).OK(); got != strconv.Itoa(workspaceFiles) {
			t.Fatalf("the workspace has %s files", got)
		}
		l.Weir("rm", id).OK()
		l.Weir("workspace", "rm", id).OK()
		return weir, cp
	})
}

func workspaceDiff(t *testing.T) result {
	const edit, repeats = `echo changed >>area7/package350/file7000.go`, 10
	l, d, top := largeProject(t)
	box := d.Create("--workspace", top)
	box.Exec(edit).OK()
	l.Do(l.Host.Command("sh", "-c", "cd project; "+edit)).OK()
	return againstTool(t, "git status", func() (weir, git cost) {
		before := daemonCPU(d) + guestCPU(box)
		for range repeats {
			patch, w := timed(l, l.Command("diff", box.ID))
			status, g := timed(l, l.Host.Command("git", "-C", top, "status", "--short"))
			if strings.Count(patch, "diff --git") != 1 || !strings.HasSuffix(patch, "+changed") || status != "M area7/package350/file7000.go" {
				t.Fatalf("the patch is %q, and the status %q", patch, status)
			}
			weir, git = cost{weir.wall + w.wall/repeats, weir.cpu + w.cpu/repeats}, cost{git.wall + g.wall/repeats, git.cpu + g.cpu/repeats}
		}
		weir.cpu += (daemonCPU(d) + guestCPU(box) - before) / repeats
		return weir, git
	})
}
