package verify

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/policy/plan"
)

func leftoverChecks() []check {
	return []check{
		{"leftovers/home", "find an earlier task's file in its home", everywhere, leftIn("")},
		{"leftovers/tmp", "find one in /tmp", everywhere, leftIn("/tmp/")},
		{"leftovers/shm", "find one in /dev/shm", everywhere, leftIn("/dev/shm/")},
		{"leftovers/process", "find an earlier task's process", native, func(t *tierRun) error { return t.next("find", t.left()).refused("ESRCH") }},
		{"leftovers/socket", "connect to its socket", native, func(t *tierRun) error {
			return t.next("send", "unix", "@"+t.left(), t.name).refused("ECONNREFUSED")
		}},
		{"leftovers/shared-memory", "find its shared memory", native, func(t *tierRun) error { return t.next("segment", t.segment+1, 0).refused("ENOENT") }},
	}
}

// left names what the earlier task leaves.
func (c *canaries) left() string { return c.name + "-left" }

func leftIn(dir string) func(*tierRun) error {
	return func(t *tierRun) error { return t.next("read", dir+t.left()).refused("ENOENT") }
}

// next runs the probe in the task that follows one that left all it could.
func (t *tierRun) next(args ...any) outcome {
	if t.successor == nil {
		if err := t.litter(); err != nil {
			t.successor = failedTarget{err}
		} else {
			t.successor = t.newTarget(defaultPolicy)
		}
	}
	return t.successor.run("", texts(args...)...)
}

func (t *tierRun) litter() (err error) {
	steps := [][]string{{"write", t.left()}, {"write", "/tmp/" + t.left()}, {"write", "/dev/shm/" + t.left()}}
	if t.tier != plan.WASM {
		steps = append(steps, texts("detach", t.left()), texts("segment", t.segment+1, unix.IPC_CREAT|unix.IPC_EXCL|0o666))
	}
	p := t.newTarget(defaultPolicy)
	for _, step := range steps {
		if err == nil {
			err = p.run("", step...).worked()
		}
	}
	return errors.Join(err, p.close())
}
