package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/hint"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/sandbox"
)

// maxSkipsShown bounds the warnings of one copy. The record has them all.
const maxSkipsShown = 10

func runCommand() *cobra.Command {
	var f taskFlags
	cmd := &cobra.Command{
		Use:   "run [flags] [--] COMMAND [ARG...]",
		Short: "Run a command in a new sandbox",
		Long: `Run a command in a new sandbox, which is destroyed when the command ends.

The command starts in /home/user, with none of your files or variables, and is
offline but for the hosts that you allow. berm ends by listing what it denied.
Its streams pass through byte for byte; berm's own words go to stderr. Flags end
at the command, and override the policy file.

The exit status is the command's, or: 124 it ran out of time; 125 berm refused
or failed; 126 it is not executable; 127 it was not found; 128+N it was killed
by signal N (137 at the memory or output limit).`,
		Example: `  berm run -- python3 -c 'print(6 * 7)'
  berm run --in sales.csv --in plot.py --out plot.png -- python3 plot.py
  berm run --memory 256MiB --timeout 10s --json -- python3 - < job.py
  berm run --mount ./dataset:/data -- wc -l /data/train.csv
  berm run --allow @pypi -- pip install cowsay
  berm run --secret GITHUB_TOKEN@api.github.com -- python3 - < triage.py
  berm run --tier gvisor --image python:3.12-slim -- python3 -V
  berm run prog.wasm
  berm run -t -- bash`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return hint.With(errors.New("no command was given"), "Try: berm run -- echo hello")
			}
			o, err := f.options(cmd, args)
			if err != nil {
				return err
			}
			r := &run{flags: &f, command: sandbox.Command{Args: args, Env: f.env, TTY: f.tty, NoLeftovers: true, Stdin: stdin{}}}
			return r.main(o)
		},
	}
	f.register(cmd, "capture the streams, and print one result")
	return cmd
}

type run struct {
	flags          *taskFlags
	command        sandbox.Command
	signals        *signals
	passed         stdout
	stdout, stderr bytes.Buffer // with --json
	result         *sandbox.Result
	commandAtFault bool // its result is whole, whatever failed afterwards
	// notes are said once the record is sealed, as stderr may be stuck.
	notes []string
}

func (r *run) main(o sandbox.Options) error {
	if err := r.check(); err != nil {
		return err
	}
	if r.flags.json {
		r.command.Stdout, r.command.Stderr = &r.stdout, &r.stderr
	} else {
		r.command.Stdout, r.command.Stderr, r.command.OneOutput = &r.passed, os.Stderr, outputsAreOne()
	}
	if c := openConsole(o.Policy); c != nil {
		defer c.close()
		o.Approve = c.approve
		c.share(&r.command)
	}
	r.signals = watchSignals()
	s, err := sandbox.Start(r.signals.ctx, o)
	if err == nil {
		for _, weaker := range s.Plan().Weaker {
			say("%s `berm doctor` has the remedy.", weaker)
		}
		err = cmp.Or(r.work(s), s.Close()) // after a failure, Close would only repeat its cause
	}
	if r.result == nil {
		return exitWith(r.signals.status(sandbox.StatusFailed), err)
	}

	// A command's own failure is worth more to the caller than what followed from it.
	code := r.result.ExitCode
	if err != nil && (code == 0 || !r.commandAtFault) {
		code = r.signals.status(sandbox.StatusFailed)
	}
	r.signals.leaveSoon(code)
	if r.command.OneOutput && r.passed.midLine.Load() && (len(r.notes) > 0 || err != nil) {
		fmt.Fprintln(os.Stderr)
	}
	for _, note := range r.notes {
		say("%s", note)
	}
	if r.flags.json {
		if writeErr := printResult(os.Stdout, *r.result, r.stdout.Bytes(), r.stderr.Bytes(), err); writeErr != nil {
			return errors.Join(err, writeErr)
		}
	}
	return exitWith(code, err)
}

// check finds what can be found wrong before a sandbox is spent on it.
func (r *run) check() error {
	for _, arg := range r.flags.in {
		if source, _ := splitHostPath(arg); source == "" {
			return fmt.Errorf("--in %q names no file", arg)
		}
	}
	for _, arg := range r.flags.out {
		source, dest := splitGuestPath(arg)
		if source == "" {
			return fmt.Errorf("--out %q names no file", arg)
		}
		if err := sandbox.CheckDestination(source, dest); err != nil {
			return err
		}
	}
	return r.command.Check()
}

func (r *run) work(s *sandbox.Sandbox) error {
	for _, arg := range r.flags.in {
		source, dest := splitHostPath(arg)
		skipped, err := s.CopyIn(r.signals.ctx, source, dest)
		if err != nil {
			return err
		}
		for _, note := range describeSkips(skipped) {
			say("%s", note)
		}
	}
	err := r.execute(s)
	if r.result == nil || !r.result.Started {
		return err
	}
	r.commandAtFault = err == nil
	for _, arg := range r.flags.out {
		source, dest := splitGuestPath(arg)
		skipped, copyErr := s.CopyOut(r.signals.ctx, source, dest)
		r.notes, err = append(r.notes, describeSkips(skipped)...), errors.Join(err, copyErr)
	}
	return err
}

func (r *run) execute(s *sandbox.Sandbox) error {
	var terminal *terminal
	if r.command.TTY {
		var err error
		if terminal, err = takeTerminal(&r.command); err != nil {
			return err
		}
		defer terminal.restore()
	}
	r.signals.ready()
	p, err := s.Start(r.signals.ctx, r.command)
	if err != nil {
		return err
	}
	stop := r.signals.forwardTo(p, terminal)
	result, err := p.Wait()
	stop()
	terminal.restore()

	r.result = &result
	if advice := adviseOnProgram(r.command.Args[0], result); advice != "" && s.Plan().Image == policy.HostImage {
		result.Message = cmp.Or(result.Message, "the command failed.") + "\n  " + advice
	}
	// A shell is silent about these two, as the user knows.
	expected := result.Reason == sandbox.Signal &&
		(result.ExitCode == sandbox.StatusSignal+int(syscall.SIGINT) || result.ExitCode == sandbox.StatusSignal+int(syscall.SIGPIPE))
	if result.Message != "" && !r.flags.json && !expected && err == nil {
		r.notes = append(r.notes, result.Message)
	}
	if !r.flags.json {
		r.notes = append(r.notes, describeNetwork(result)...)
	}
	return err
}

func describeSkips(skipped []sandbox.Skip) (notes []string) {
	for _, skip := range skipped[:min(len(skipped), maxSkipsShown)] {
		notes = append(notes, fmt.Sprintf("left out %s: %s", skip.Path, skip.Why))
	}
	if more := len(skipped) - maxSkipsShown; more > 0 {
		notes = append(notes, fmt.Sprintf("left out %d more; `berm audit show` lists them", more))
	}
	return notes
}
