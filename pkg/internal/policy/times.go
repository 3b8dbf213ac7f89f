package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // the gateway opens no file

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

const (
	minutesInDay = 24 * 60
	// maxNote bounds each of a rule's notes, which every record of it repeats.
	maxNote = 1024
)

// times say when a rule matches. A nil one is always.
type times struct {
	// expires is zero for never.
	expires time.Time
	zone    *time.Location
	// days has a bit for each weekday on which a span begins.
	days uint8
	// hours is nil unless the rule is kept to days or hours.
	hours []minutes
	// schedule is the days, hours and zone in words.
	schedule string
}

// minutes are counted from the midnight before a span begins, so it may end past 24:00.
type minutes struct{ from, to int }

// notes decodes what every kind of rule can have.
func notes(b *hclfile.Reader, r *Rule) {
	for name, note := range map[string]*string{"description": &r.Description, "owner": &r.Owner, "ticket": &r.Ticket, "expires": &r.Expires} {
		if *note = strings.TrimSpace(b.String(name)); len(*note) > maxNote {
			b.Errorf(name, "%s has at most %d bytes", name, maxNote)
		}
	}
	if !slices.ContainsFunc([]string{"expires", "days", "hours", "zone"}, b.Has) {
		return
	}
	t := &times{zone: time.UTC}
	if r.times = t; b.Has("zone") {
		if zone, err := loadZone(b.String("zone")); err != nil {
			b.Errorf("zone", "%v", err)
		} else {
			t.zone = zone
		}
	}
	if b.Has("expires") {
		var err error
		if t.expires, err = ParseTime(r.Expires, t.zone); err != nil {
			b.Errorf("expires", "%v", err)
		} else if len(r.Expires) == len(time.DateOnly) {
			t.expires = t.expires.AddDate(0, 0, 1) // it holds on that day
		}
	}
	if b.Has("days") || b.Has("hours") {
		t.readSchedule(b)
	} else if !b.Has("expires") {
		b.Errorf("zone", "a zone is for days, hours or expires")
	}
}

func loadZone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(name)
	if err != nil || name == "" || name == "Local" {
		return nil, fmt.Errorf(`%q is not a time zone such as "Europe/Berlin" or "UTC"`, name)
	}
	return zone, nil
}

// ParseTime reads a date, with or without a time, and then an offset or a zone's name, or neither.
func ParseTime(text string, zone *time.Location) (time.Time, error) {
	clock := text
	if i := strings.LastIndexByte(text, ' '); i >= 0 {
		if named, err := loadZone(text[i+1:]); err == nil {
			clock, zone = text[:i], named
		}
	}
	clock = strings.Replace(clock, " ", "T", 1)
	for _, layout := range []string{time.DateOnly, "2006-01-02T15:04", "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", time.RFC3339} {
		if t, err := time.ParseInLocation(layout, clock, zone); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf(`%q is not a date such as "2027-01-31", "2027-01-31 18:00" or "2027-01-31T18:00:00+01:00"`, text)
}

func (t *times) readSchedule(b *hclfile.Reader) {
	if !b.Has("zone") {
		b.Errorf("", `days and hours need a zone, such as zone = "Europe/Berlin"`)
	}
	var words []string
	b.OneOrEach("days", func(s string) error {
		first, last, isRange := strings.Cut(s, "-")
		if !isRange {
			last = first
		}
		from, to := weekday(first), weekday(last)
		if from < 0 || to < 0 {
			return fmt.Errorf(`%q is not a day such as "mon", or a range such as "mon-fri"`, s)
		}
		for t.days |= 1 << to; from != to; from = (from + 1) % 7 {
			t.days |= 1 << from
		}
		words = append(words, s)
		return nil
	})
	b.OneOrEach("hours", func(s string) error {
		first, last, _ := strings.Cut(s, "-")
		from, to := minuteOf(first), minuteOf(last)
		if from < 0 || to < 0 || from == minutesInDay {
			return fmt.Errorf(`%q is not a span such as "09:00-17:30"`, s)
		} else if from == to {
			return errors.New("this span is empty: for the whole day, leave the hours out")
		} else if to < from {
			to += minutesInDay
		}
		t.hours, words = append(t.hours, minutes{from, to}), append(words, s)
		return nil
	})
	if t.days == 0 {
		t.days = 1<<7 - 1
	}
	if t.hours == nil {
		t.hours = []minutes{{0, minutesInDay}}
	}
	t.schedule = strings.Join(words, ", ") + " " + t.zone.String()
}

func weekday(s string) int {
	s = strings.ToLower(strings.TrimSpace(s))
	for day := range time.Weekday(7) {
		if len(s) >= 3 && strings.HasPrefix(strings.ToLower(day.String()), s) {
			return int(day)
		}
	}
	return -1
}

func minuteOf(s string) int {
	if s = strings.TrimSpace(s); s == "24:00" {
		return minutesInDay
	}
	t, err := time.Parse("15:04", s)
	if err != nil {
		return -1
	}
	return t.Hour()*60 + t.Minute()
}

func (t *times) expired(now time.Time) bool {
	return t != nil && !t.expires.IsZero() && !now.Before(t.expires)
}

func (t *times) include(now time.Time) bool {
	if t.expired(now) {
		return false
	} else if t == nil || t.hours == nil {
		return true
	}
	local := now.In(t.zone)
	minute, today := local.Hour()*60+local.Minute(), int(local.Weekday())
	return slices.ContainsFunc(t.hours, func(m minutes) bool {
		return t.days&(1<<today) != 0 && m.from <= minute && minute < m.to || t.days&(1<<((today+6)%7)) != 0 && minute+minutesInDay < m.to
	})
}

// next returns a time after now, up to which include does not change, or zero if it never will.
func (t *times) next(now time.Time) time.Time {
	if t == nil || t.expired(now) {
		return time.Time{}
	} else if t.hours == nil {
		return t.expires
	}
	local := now.In(t.zone)
	minute := local.Hour()*60 + local.Minute()
	wait := minutesInDay - minute
	for _, m := range t.hours {
		for _, edge := range []int{m.from, m.to % minutesInDay} {
			if edge > minute {
				wait = min(wait, edge-minute)
			}
		}
	}
	_, shift := local.ZoneBounds() // where the clocks are changed
	return earlier(earlier(now.Truncate(time.Minute).Add(time.Duration(wait)*time.Minute), shift), t.expires)
}

// earlier takes a zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// NextChange returns when a rule may next begin or cease to match, or zero if none will.
func (p *Policy) NextChange(now time.Time) (next time.Time) {
	for _, t := range p.times {
		next = earlier(next, t.next(now))
	}
	return next
}

// Timed reports whether some rule depends on the time.
func (p *Policy) Timed() bool { return p.times != nil }

// InForce reports whether the rule's expiry, days and hours let it match at a time.
func (r *Rule) InForce(now time.Time) bool { return r.times.include(now) }

// Schedule returns the rule's days and hours in words, or "".
func (r *Rule) Schedule() string {
	if r.times == nil {
		return ""
	}
	return r.times.schedule
}

// ExpiresAt returns when the rule ceases to match for good, or zero.
func (r *Rule) ExpiresAt() time.Time {
	if r.times == nil {
		return time.Time{}
	}
	return r.times.expires
}

// outOfTime says why the rule is not in force, or returns "".
func (r *Rule) outOfTime(now time.Time) string {
	switch {
	case r.times.include(now):
		return ""
	case r.times.expired(now):
		return "expired on " + r.Expires
	}
	return "holds only at " + r.times.schedule
}

// inTime reads the clock only for a rule that depends on it.
func (f *facts) inTime(r *Rule) bool { return r.times == nil || r.times.include(f.now()) }

func (f *facts) now() time.Time {
	if f.sandbox.Now.IsZero() {
		return time.Now()
	}
	return f.sandbox.Now
}

// Annotate adds to a record the notes of the rule that it names.
func (p *Policy) Annotate(ev *api.Event) {
	if r := p.noted[[2]string{ev.Rule, ev.RuleAt}]; r != nil {
		ev.RuleDescription, ev.RuleOwner, ev.RuleTicket, ev.RuleExpires = r.Description, r.Owner, r.Ticket, r.Expires
	}
}

// takeNotes enters a rule's notes and times into its policy.
func (p *Policy) takeNotes(r *Rule) {
	if r.times != nil {
		p.times = append(p.times, r.times)
	}
	if r.Notes != (Notes{}) {
		if p.noted == nil {
			p.noted = map[[2]string]*Rule{}
		}
		p.noted[[2]string{r.Name, r.At}] = r
	}
}
