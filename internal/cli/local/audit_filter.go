package local

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/plan"
)

// auditChoices has the flags whose values come from a fixed list.
func auditChoices(flag string) []string {
	switch flag {
	case "tier":
		return []string{string(plan.WASM), string(plan.Container), string(plan.GVisor), string(plan.MicroVM)}
	case "type":
		return audit.Types()
	case "status":
		return []string{string(audit.Sealed), string(audit.Running), string(audit.Interrupted), string(audit.Tampered), string(audit.Unverifiable)}
	}
	return nil
}

// An auditFilter is the flags that select events and tasks.
type auditFilter struct {
	flags           *pflag.FlagSet
	filter          audit.Filter
	since, until    string
	hosts, statuses []string
}

// register adds the flags but for those named, which make no sense for cmd.
func (f *auditFilter) register(cmd *cobra.Command, without ...string) {
	fl := pflag.NewFlagSet("", pflag.ContinueOnError)
	fl.StringVar(&f.since, "since", "", "only events from this `TIME` on: an age such as 15m or 2d, or 2026-03-01 14:00")
	fl.StringVar(&f.until, "until", "", "only events before this `TIME`")
	fl.StringSliceVar(&f.filter.Tiers, "tier", nil, "only tasks on this `TIER`")
	fl.StringSliceVar(&f.filter.Tenants, "tenant", nil, "only tasks of the server's tenant `NAME`")
	fl.StringSliceVar(&f.statuses, "status", nil, "only records with this `STATUS`, such as running or interrupted")
	fl.StringSliceVar(&f.filter.Types, "type", nil, "only events of this `TYPE`, such as command or request")
	fl.StringSliceVar(&f.hosts, "host", nil, "only traffic with this `HOST`: a name, *.NAME, an address or a range")
	fl.BoolVar(&f.filter.Denied, "denied", false, "only denied attempts")
	fl.BoolVar(&f.filter.Failed, "failed", false, "only exits with a status other than 0, limits reached and failures")
	fl.StringVar(&f.filter.Text, "grep", "", "only events with this `TEXT` in them or in their kept content, in any letter case")
	f.flags = fl
	fl.VisitAll(func(flag *pflag.Flag) {
		if slices.Contains(without, flag.Name) {
			return
		}
		cmd.Flags().AddFlag(flag)
		_ = cmd.RegisterFlagCompletionFunc(flag.Name, func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			return auditChoices(flag.Name), cobra.ShellCompDirectiveNoFileComp
		}) // it fails only for a flag that isn't there
	})
}

// parse refuses what could match nothing, or everything, by a slip: an operator would take that for an answer.
func (f *auditFilter) parse() (filter audit.Filter, err error) {
	f.flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && err == nil {
			err = auditCheckFlag(flag)
		}
	})
	if err != nil {
		return filter, err
	}
	filter, now := f.filter, time.Now()
	if filter.Since, err = auditParseTime("since", f.since, now); err != nil {
		return filter, err
	}
	if filter.Until, err = auditParseTime("until", f.until, now); err != nil {
		return filter, err
	}
	if !filter.Until.IsZero() && !filter.Since.Before(filter.Until) {
		return filter, errors.New("--since must be earlier than --until")
	}
	if f.hosts != nil {
		filter.Host, err = auditParseHosts(f.hosts)
	}
	return filter, err
}

func auditCheckFlag(flag *pflag.Flag) error {
	values := []string{flag.Value.String()}
	if list, ok := flag.Value.(pflag.SliceValue); ok {
		values = list.GetSlice()
	}
	if len(values) == 0 || slices.Contains(values, "") {
		return fmt.Errorf("--%s was given an empty value", flag.Name)
	}
	for _, value := range values {
		if choices := auditChoices(flag.Name); choices != nil && !slices.Contains(choices, value) {
			return errhint.With(fmt.Errorf("there is no %s '%s'", flag.Name, termsafe.Line(value)), "Choose from: "+strings.Join(choices, ", "))
		}
	}
	return nil
}

// auditParseTime reads an age, or a time that is local unless it has a zone.
func auditParseTime(flag, text string, now time.Time) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if age, err := ParseAge("", text); err == nil {
		return now.Add(-age), nil
	}
	for _, layout := range []string{"2006-01-02 15:04:05Z07:00", time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, strings.Replace(text, "T", " ", 1), now.Location()); err == nil {
			return t, nil
		}
	}
	for _, layout := range []string{time.TimeOnly, "15:04"} {
		if t, err := time.Parse(layout, text); err == nil {
			return time.Date(now.Year(), now.Month(), now.Day(), t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), now.Location()), nil
		}
	}
	return time.Time{}, errhint.With(fmt.Errorf("--%s needs an age or a time, not '%s'", flag, termsafe.Line(text)),
		"For example: 15m, 2d, 14:00, 2026-03-01, '2026-03-01 14:00' or 2026-03-01T14:00:00Z")
}

// auditParseHosts gives patterns the meaning that they have in a policy. Recorded
// hosts are compared as text, since a denied one need not be a valid name.
func auditParseHosts(patterns []string) (func(string) bool, error) {
	var names, suffixes []string
	var ranges []netip.Prefix
	for _, pattern := range patterns {
		if prefix, err := netip.ParsePrefix(pattern); err == nil {
			ranges = append(ranges, prefix)
			continue
		}
		name, below := strings.CutPrefix(pattern, "*.")
		host, err := policy.ParseHost(name)
		switch {
		case err != nil:
			return nil, fmt.Errorf("--host needs a name, *.NAME, an address or a range, with no scheme or port, not '%s'", termsafe.Line(pattern))
		case below:
			suffixes = append(suffixes, "."+host.String())
		default:
			names = append(names, host.String())
		}
	}
	return func(host string) bool {
		host = strings.ToLower(strings.TrimSuffix(host, "."))
		return slices.Contains(names, host) ||
			slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(host, suffix) }) ||
			slices.ContainsFunc(ranges, func(r netip.Prefix) bool {
				address, err := netip.ParseAddr(host)
				return err == nil && r.Contains(address)
			})
	}, nil
}
