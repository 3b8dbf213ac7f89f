package flowlog

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

var epoch = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

// nth is a record of a log that gets ten a second, some of them late.
func nth(i int) api.Event {
	ev := sample
	ev.Time = epoch.Add(time.Duration(i)*100*time.Millisecond - time.Duration(i%7)*time.Second)
	ev.ID = fmt.Sprintf("%016x%08x", uint64(i)*0x9e3779b97f4a7c15, ev.Time.Unix())
	if i%100 == 3 {
		ev.ID = ev.ID[:16] + "0badcafe" // as the first release made them
	}
	ev.Owner, ev.Process, ev.Path = fmt.Sprint("user:u", i%3), fmt.Sprint("/bin/p", i%5), fmt.Sprint("/v1/", i%1000)
	ev.Credentials, ev.Tags = []string{fmt.Sprint("c", i%11)}, map[string]string{"team": fmt.Sprint(i % 4)}
	return ev
}

func longLog(t testing.TB, n int, o Options) string {
	path := filepath.Join(t.TempDir(), "log")
	l := must(Open(path, o))
	for i := range n {
		ev := nth(i)
		if l.Record(&ev); i%1000 == 0 {
			_ = l.Flush()
		}
	}
	must(0, l.Close())
	return path
}

func seqsOf(path string, q api.FlowQuery) (seqs []uint64) {
	must(0, SelectEvents(context.Background(), path, q, func(ev *api.Event) error {
		seqs = append(seqs, ev.Seq)
		return nil
	}))
	return seqs
}

func TestASearchFindsWhatReadingEverythingDoes(t *testing.T) {
	const n = 30_000
	path, random := longLog(t, n, Options{MaxSize: 3 << 20, Keep: 99}), rand.New(rand.NewPCG(1, 9))
	for range 60 {
		var q api.FlowQuery
		var tests []func(i int, ev api.Event) bool
		for range 1 + random.IntN(3) {
			at := random.IntN(n)
			like := nth(at)
			switch k := random.IntN(9); {
			case k == 0 && q.Since.IsZero():
				q.Since, tests = like.Time, append(tests, func(_ int, ev api.Event) bool { return !ev.Time.Before(like.Time) })
			case k == 1 && q.Until.IsZero():
				q.Until, tests = like.Time, append(tests, func(_ int, ev api.Event) bool { return ev.Time.Before(like.Time) })
			case k == 2 && q.ID == "":
				at -= random.IntN(2) * min(at, (at+97)%100)
				q.ID, tests = nth(at).ID, append(tests, func(i int, _ api.Event) bool { return i == at })
			case k == 3 && q.Before == 0:
				q.Before, tests = uint64(at+1), append(tests, func(i int, _ api.Event) bool { return i < at })
			case k == 4 && q.Text == "":
				q.Text, tests = "API.example.com"+like.Path, append(tests, func(_ int, ev api.Event) bool { return strings.HasPrefix(ev.Path, like.Path) })
			case k == 5 && q.Credentials == nil:
				q.Credentials, tests = like.Credentials, append(tests, func(i int, _ api.Event) bool { return i%11 == at%11 })
			case k == 6 && q.Tags == nil:
				q.Tags, tests = []string{"team=" + like.Tags["team"]}, append(tests, func(i int, _ api.Event) bool { return i%4 == at%4 })
			case k == 7 && q.Processes == nil:
				q.Processes, tests = []string{filepath.Base(like.Process)}, append(tests, func(i int, _ api.Event) bool { return i%5 == at%5 })
			case k == 8 && q.Owner == "":
				q.Owner, tests = like.Owner, append(tests, func(i int, _ api.Event) bool { return i%3 == at%3 })
			}
		}
		q.Last = []int{0, 1, 20, 20, 500}[random.IntN(5)]
		var want []uint64
		for i := n - 1; i >= 0 && (q.Last == 0 || len(want) < q.Last); i-- {
			if ev := nth(i); !slices.ContainsFunc(tests, func(test func(int, api.Event) bool) bool { return !test(i, ev) }) {
				want = append(want, uint64(i+1))
			}
		}
		slices.Reverse(want)
		if got := seqsOf(path, q); !slices.Equal(got, want) {
			t.Fatalf("%+v found %d records, want %d", q, len(got), len(want))
		}
	}
}

// BenchmarkSearch compares each query on two million records with the same on a hundredth of them.
func BenchmarkSearch(b *testing.B) {
	sizes := []int{20_000, 2_000_000}
	paths := []string{longLog(b, sizes[0], Options{}), longLog(b, sizes[1], Options{})}
	for name, query := range map[string]func(n int) api.FlowQuery{
		"last":  func(int) api.FlowQuery { return api.FlowQuery{Last: 20} },
		"id":    func(n int) (q api.FlowQuery) { q.ID = nth(n / 2).ID; return q },
		"since": func(n int) (q api.FlowQuery) { q.Since = nth(n - 600).Time; return q },
	} {
		b.Run(name, func(b *testing.B) {
			var took [2]time.Duration
			for b.Loop() {
				for i, path := range paths {
					start := time.Now()
					if seqsOf(path, query(sizes[i])) == nil {
						b.Fatal("nothing was found")
					}
					took[i] += time.Since(start)
				}
			}
			b.ReportMetric(float64(took[1])/float64(took[0]), "long/short")
		})
	}
}
