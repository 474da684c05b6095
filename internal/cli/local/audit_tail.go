package local

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/host/audit"
)

type auditTail struct {
	auditFilter
	asJSON, full bool
}

func auditTailCommand() *cobra.Command {
	var t auditTail
	cmd := &cobra.Command{
		Use:   "tail [ID]",
		Short: "Follow events as they are recorded",
		Long: `Follow the events of every task, running or yet to start, from now on or from
--since. With an ID, follow that task from its start, and end when it does.

Nothing is verified. A command's output is recorded when the command ends.`,
		Example: `  berm audit tail
  berm audit tail last
  berm audit tail --denied --since 1h
  berm audit tail --json --type request --tenant acme | jq -r .host`,
		Args:              cli.ArgsOrUsage(cobra.MaximumNArgs(1)),
		ValidArgsFunction: auditCompleteID,
		RunE:              auditRun(t.run),
	}
	cmd.Flags().BoolVar(&t.asJSON, "json", false, `print each event as a line of JSON, with the id in "task"`)
	cmd.Flags().BoolVar(&t.full, "full", false, "show long values in full, and show each task's policy and plan")
	t.register(cmd, "status")
	return cmd
}

func (t *auditTail) follower(c *auditCall, filter audit.Filter) (*audit.Follower, error) {
	switch {
	case len(c.args) > 0:
		id, err := c.store.Resolve(c.args[0])
		if err != nil {
			return nil, err
		}
		return c.store.FollowTask(id, filter)
	case filter.Since.IsZero() && (filter.Until.IsZero() || filter.Until.After(time.Now())):
		return c.store.FollowNew(filter)
	}
	return c.store.Follow(filter)
}

func (t *auditTail) run(c *auditCall) error {
	filter, err := t.parse()
	if err != nil {
		return err
	}
	follower, err := t.follower(c, filter)
	if err != nil {
		return err
	}
	defer follower.Close()
	ctx := c.ctx
	if !filter.Until.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, filter.Until)
		defer cancel()
	}
	if c.terminal && len(c.args) == 0 && ctx.Err() == nil {
		c.warnf("following every task; Ctrl-C stops")
	}
	timeline := &auditTimeline{auditCall: c, full: t.full}
	for {
		last := ctx.Err() != nil // asked before the reading, which then has all that came in time
		if err := follower.Read(func(news audit.Update) error { return t.print(timeline, news) }); err != nil {
			return err
		}
		if err := c.out.Flush(); err != nil || last || follower.Done() {
			return err
		}
		_ = follower.Wait(ctx) // its error is that of ctx
	}
}

func (t *auditTail) print(timeline *auditTimeline, news audit.Update) error {
	if news.Task != timeline.following {
		timeline.endCopy()
		timeline.following = news.Task
	}
	switch {
	case news.Lost == audit.Pruned && len(timeline.args) > 0:
		return fmt.Errorf("task %s has no log; `berm audit verify %[1]s` says why", news.Task)
	case news.Lost == audit.Pruned && news.Tier != "":
		timeline.warnf("the log of task %s was removed while it was being followed", news.Task)
	case news.Lost == audit.Pruned: // as in list, a task without a log is left out
	case news.Lost == audit.Interrupted:
		timeline.endCopy()
		timeline.warnf("task %s was interrupted: its log ends without a seal", news.Task)
	case t.asJSON:
		if len(news.Line) > 0 && news.Line[0] == '{' {
			news.Line = slices.Concat([]byte(`{"task":"`+news.Task+`",`), news.Line[1:])
		}
		return timeline.printEntry(news.Entry)
	default:
		timeline.entry(news.Entry)
	}
	return nil
}
