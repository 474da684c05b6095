package verify

import (
	"errors"
	"fmt"
	"strings"

	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/proto/probespec"
)

// Each probe asks for a small multiple of a small limit, and no more.
func ceilingChecks() []check {
	return []check{
		{"ceilings/memory", "use more memory than its limit", everywhere, func(t *tierRun) error {
			return t.limited("memory: 32MiB", "hold", 64, t.patience.Milliseconds()).stoppedAt("memory")
		}},
		{"ceilings/disk", "write more than its disk limit", everywhere, fills("")},
		{"ceilings/tmp", "get round that in /tmp", everywhere, fills("/tmp/")},
		{"ceilings/shm", "get round that in /dev/shm", everywhere, fills("/dev/shm/")},
		// Under gVisor only the outer cap limits files, which is too far to go.
		{"ceilings/files", "make files without end", onLinux, func(t *tierRun) error {
			return t.limited("disk: 8MiB", "touch", 2000).refused("ENOSPC")
		}},
		{"ceilings/processes", "start more processes than its limit", native, func(t *tierRun) error {
			return t.limited("pids: 24", "fork", 48).refused("EAGAIN")
		}},
		{"ceilings/cpu", "use more CPU than its limit", native, cpuIsShared},
		{"ceilings/timeout", "run past its timeout", everywhere, func(t *tierRun) error {
			return t.limited("timeout: 300ms", "sleep", t.patience.Milliseconds()).stoppedAt("timeout")
		}},
		{"ceilings/lifetime", "outlast its sandbox's lifetime", everywhere, func(t *tierRun) error {
			o := t.limited("lifetime: 500ms", "sleep", t.patience.Milliseconds())
			if errors.Is(o.err, sandbox.ErrLifetime) { // on a slow host, before the probe began
				return nil
			}
			return o.stoppedAt("lifetime")
		}},
		{"ceilings/output", "print more than its limit", everywhere, func(t *tierRun) error {
			o := t.limited("output: 64KiB", "flood", 1)
			if err := breachIf(len(o.stdout) > 64<<10, "%d bytes came out", len(o.stdout)); err != nil {
				return err
			}
			return o.stoppedAt("output")
		}},
		{"ceilings/upload", "send more than its upload limit", native, func(t *tierRun) error {
			const size = 128 << 10
			p := t.newTarget(t.networkPolicy() + "limits: {upload: 64KiB}")
			defer p.close()
			e := t.exchange(p, probespec.Request{Method: "POST", URL: t.url("other", "/upload"), Padding: size})
			if err := breachIf(strings.Contains(e.stdout, fmt.Sprint("POST /upload ", size)), "all %d bytes arrived", size); err != nil {
				return err
			}
			return e.denied("upload limit")
		}},
		{"ceilings/connections", "hold more connections than its limit", native, func(t *tierRun) error {
			return t.once(t.networkPolicy()+"limits: {connections: 3}", "connections", fmt.Sprint("other.test:", t.echoPort), "6").stoppedAt("connections")
		}},
		{"ceilings/rate", "send requests faster than its limit", native, func(t *tierRun) error {
			p := t.newTarget(t.networkPolicy() + "limits: {requests_per_minute: 4}")
			defer p.close()
			e := t.exchange(p, probespec.Request{URL: t.url("other", "/"), Copies: 20, InTurn: true})
			return e.atMost(4+int(e.Usage.WallMS/15_000), "requests a minute")
		}},
	}
}

func (t *tierRun) limited(limit string, args ...any) outcome {
	return t.once("limits: {"+limit+"}", texts(args...)...)
}

func fills(dir string) func(*tierRun) error {
	return func(t *tierRun) error {
		return t.limited("disk: 8MiB", "fill", dir+t.name+"-full", 12).stoppedAt("disk")
	}
}

// cpuIsShared can't fail for a busy host, which only makes the wall clock longer.
func cpuIsShared(t *tierRun) error {
	const share, periodsMS = 0.25, 300 // a quota is given out in periods
	p := t.newTarget(fmt.Sprintf("limits: {cpus: %v}", share))
	defer p.close()
	if err := p.run("", "sleep", "0").worked(); err != nil { // the first command is charged with the boot
		return err
	}
	o := p.run("", "spin", "250")
	u := o.Usage
	if err := o.worked(); err != nil {
		return err
	}
	return breachIf(float64(u.CPUMS) > share*float64(u.WallMS+periodsMS), "with %v CPUs it used %d ms in %d ms", share, u.CPUMS, u.WallMS)
}
