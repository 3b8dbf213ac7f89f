package report

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/printable"
)

//go:embed page.html
var pageText string

var page = template.Must(template.New("").Funcs(template.FuncMap{"text": func(s string) string { return printable.Text(s, 1000) }}).Parse(pageText))

// chart is columns over time, of two amounts each.
type chart struct {
	Title, Lower, Upper, UpperTone, Peak, From, To string
	Columns                                        []column
}

// column has its heights in percent.
type column struct {
	Words        string
	Lower, Upper float64
}

func newChart(r api.Report, c chart, amounts func(api.Usage) (lower, upper int64), format func(int64) string) chart {
	peak, step := int64(1), time.Duration(r.Step)
	for _, u := range r.Activity {
		lower, upper := amounts(u)
		peak = max(peak, lower+upper)
	}
	for i, u := range r.Activity {
		lower, upper := amounts(u)
		words := fmt.Sprintf("%s: %s %s, %s %s", r.Started.Add(time.Duration(i)*step).UTC().Format(moment), format(lower), c.Lower, format(upper), c.Upper)
		c.Columns = append(c.Columns, column{words, 100 * float64(lower) / float64(peak), 100 * float64(upper) / float64(peak)})
	}
	c.Peak, c.From, c.To = fmt.Sprintf("at most %s in %v", format(peak), step), r.Started.UTC().Format(moment), r.Last.UTC().Format(moment)
	return c
}

// WriteHTML writes a report as one page, which has no script and loads nothing.
func WriteHTML(w io.Writer, r api.Report) error {
	return page.Execute(w, map[string]any{"Report": r, "Facts": Facts(r), "Tables": Tables(r), "Charts": []chart{
		newChart(r, chart{Title: "Flows", Lower: "passed", Upper: "refused", UpperTone: "deny"}, func(u api.Usage) (int64, int64) { return u.Flows - u.Refused, u.Refused }, number),
		newChart(r, chart{Title: "Bytes", Lower: "received", Upper: "sent", UpperTone: "sent"}, func(u api.Usage) (int64, int64) { return u.BytesIn, u.BytesOut }, Bytes),
	}})
}
