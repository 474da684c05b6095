package verify

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/policy/plan"
)

// A Status is the verdict of one check.
type Status string

// The verdicts. Fail and Error are both failures.
const (
	Pass  Status = "pass"
	Fail  Status = "fail"  // the attempt got through
	Error Status = "error" // it showed nothing either way
	Skip  Status = "skip"  // this host or account can't run it
)

// A Result is one check on one tier. Its text is safe to print.
type Result struct {
	Name    string `json:"name"`
	Attempt string `json:"attempt"`
	Status  Status `json:"status"`
	// Detail says why, for every status but Pass.
	Detail string `json:"detail,omitempty"`
}

// A TierReport has the checks that apply to a tier, if that is available.
type TierReport struct {
	Tier      plan.Tier `json:"tier"`
	Available bool      `json:"available"`
	Detail    string    `json:"detail"`
	Notes     []string  `json:"notes,omitempty"`
	Checks    []Result  `json:"checks"`
}

// A Report is the outcome of [Run].
type Report struct {
	Version string       `json:"version"`
	OK      bool         `json:"ok"`
	Tiers   []TierReport `json:"tiers"`
}

func (t TierReport) count(s Status) (n int) {
	for _, c := range t.Checks {
		if c.Status == s {
			n++
		}
	}
	return n
}

func (t TierReport) failures() int { return t.count(Fail) + t.count(Error) }

// Failures counts those of all tiers.
func (r *Report) Failures() (n int) {
	for _, t := range r.Tiers {
		n += t.failures()
	}
	return n
}

// WriteText writes a row for each check and a column for each tier, and then each tier's summary.
func (r *Report) WriteText(w io.Writer) error {
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	tried := slices.DeleteFunc(slices.Clone(r.Tiers), func(t TierReport) bool { return !t.Available })
	fmt.Fprint(table, "CHECK\t")
	for _, t := range tried {
		fmt.Fprint(table, strings.ToUpper(string(t.Tier)), "\t")
	}
	fmt.Fprintln(table, "THE CODE CAN'T")
	for _, c := range checks() {
		cells := make([]string, len(tried))
		for i, t := range tried {
			cells[i] = t.cell(c.name)
		}
		if slices.ContainsFunc(cells, func(cell string) bool { return cell != "-" }) {
			fmt.Fprintf(table, "%s\t%s\t%s\n", c.name, strings.Join(cells, "\t"), c.attempt)
		}
	}
	_ = table.Flush() // a Builder doesn't fail
	for _, t := range r.Tiers {
		t.summarize(&b)
	}
	_, err := io.WriteString(w, termsafe.Text(b.String()))
	return err
}

func (t TierReport) cell(name string) string {
	i := slices.IndexFunc(t.Checks, func(c Result) bool { return c.Name == name })
	if i < 0 {
		return "-"
	}
	return words[t.Checks[i].Status]
}

var words = map[Status]string{Pass: "ok", Fail: "FAIL", Error: "ERROR", Skip: "skip"}

func (t TierReport) summarize(w io.Writer) {
	if !t.Available {
		fmt.Fprintf(w, "\n%s: not checked, as %s\n", t.Tier, t.Detail)
		return
	}
	fmt.Fprintf(w, "\n%s: %d passed, %d failed, %d skipped (%s)\n", t.Tier, t.count(Pass), t.failures(), t.count(Skip), t.Detail)
	for _, note := range t.Notes {
		fmt.Fprintf(w, "  %s\n", note)
	}
	for i, c := range t.Checks {
		alike := func(o Result) bool { return o.Status == c.Status && o.Detail == c.Detail }
		if c.Status == Pass || slices.IndexFunc(t.Checks, alike) < i {
			continue
		}
		more := ""
		if n := len(t.Checks) - len(slices.DeleteFunc(slices.Clone(t.Checks), alike)); n > 1 {
			more = fmt.Sprintf(" and %d more", n-1)
		}
		fmt.Fprintf(w, "  %s %s%s: %s\n", words[c.Status], c.Name, more, c.Detail)
	}
}
