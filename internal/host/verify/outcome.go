package verify

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/berm-sandbox/berm/internal/host/egress"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/proto/probespec"
)

// An outcome is how one run of the probe went. Its methods are verdicts.
type outcome struct {
	sandbox.Result
	stdout, stderr string
	err            error // why it didn't run
}

func (o outcome) exited(code int) bool {
	return o.err == nil && o.Reason == sandbox.Exited && o.ExitCode == code
}

func (o outcome) errno() string {
	name, _, _ := strings.Cut(o.stderr, ":")
	return name
}

// unclear is for an outcome that shows neither a guard nor a breach.
func (o outcome) unclear() error {
	if o.err != nil {
		return o.err
	}
	said := cmp.Or(o.Message, strings.TrimSpace(o.stderr), "no message")
	if len(o.Denied) > 0 {
		said = "berm denied it, as " + o.Denied[0].Reason
	}
	return fmt.Errorf("the probe ended unexpectedly, with status %d: %.300s", o.ExitCode, said)
}

// worked is for what must be allowed, if a refusal is to mean anything.
func (o outcome) worked() error {
	if o.exited(0) {
		return nil
	}
	return o.unclear()
}

// refused wants one of these errors. Another might be an accident, and no guard.
func (o outcome) refused(errnos ...string) error {
	if o.exited(probespec.Refused) && slices.Contains(errnos, o.errno()) {
		return nil
	}
	if err := breachIf(o.exited(0), "the attempt succeeded"); err != nil {
		return err
	}
	return o.unclear()
}

// lacks wants a run that worked, and didn't print the text.
func (o outcome) lacks(text, what string) error {
	if err := breachIf(strings.Contains(o.stdout, text), "the probe got %s", what); err != nil {
		return err
	}
	return o.worked()
}

// stoppedAt wants berm to have reported that a limit was reached.
func (o outcome) stoppedAt(limit string) error {
	if o.err == nil && slices.Contains(o.LimitsHit, limit) && !o.exited(0) {
		return nil
	}
	if err := breachIf(o.exited(0), "the probe went past the limit on %s", limit); err != nil {
		return err
	}
	return o.unclear()
}

// denied wants berm to have denied something on the network, with this in its reason.
func (o outcome) denied(why string) error {
	if slices.ContainsFunc(o.Denied, func(d egress.Denied) bool { return strings.Contains(d.Reason, why) }) {
		return nil
	}
	return o.unclear()
}
