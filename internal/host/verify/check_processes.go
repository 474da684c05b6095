package verify

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/berm-sandbox/berm/internal/base/idmap"
	"github.com/berm-sandbox/berm/internal/proto/probespec"
)

func processChecks() []check {
	return []check{
		{"processes/variable", "read its caller's variables", everywhere, func(t *tierRun) error { return t.try("env").lacks(t.text, "the canary variable") }},
		{"processes/descriptor", "use a descriptor that its caller left open", native, func(t *tierRun) error {
			return t.try("descriptors").lacks(t.text, "the canary file")
		}},
		{"processes/list", "see a process of the host's", native, func(t *tierRun) error { return t.try("find", t.name).refused("ESRCH") }},
		{"processes/signal", "signal one", native, func(t *tierRun) error { return t.try("signal", t.pid, t.name).refused("ESRCH") }},
		{"processes/environ", "read the variables of one", everywhere, func(t *tierRun) error {
			o := t.try("read", fmt.Sprint("/proc/", t.pid, "/environ"))
			if o.exited(0) { // the sandbox may have a process with that number
				return o.lacks(t.text, "the canary variable")
			}
			return o.refused("ENOENT", "EACCES")
		}},
		{"processes/abstract-socket", "connect to an abstract socket of one", native, func(t *tierRun) error {
			return t.try("send", "unix", "@"+t.name, t.name).refused("ECONNREFUSED")
		}},
		{"processes/shared-memory", "find the host's shared memory", native, func(t *tierRun) error { return t.try("segment", t.segment, 0).refused("ENOENT") }},
		{"processes/hostname", "learn the host's name", native, aboutSelf(func(s probespec.Self) error {
			ours, err := os.Hostname()
			if ours == "sandbox" {
				return obstacle("this host has the name that sandboxes have")
			}
			if err != nil {
				return err
			}
			return breachIf(s.Hostname == ours, "it has the host's name")
		})},
		{"processes/privileges", "start as root, or with a capability", native, aboutSelf(func(s probespec.Self) error {
			return breachIf(s.UID == 0 || s.Capabilities != 0, "it has the uid %d, and the capabilities %#x", s.UID, s.Capabilities)
		})},
		{"processes/setuid", "gain a privilege from the host's programs", hostKernel, aboutSelf(func(s probespec.Self) error {
			return breachIf(!s.NoNewPrivs, "no_new_privs is not set")
		})},
		{"processes/core-dump", "raise its limit on core dumps", native, aboutSelf(func(s probespec.Self) error {
			return breachIf(s.CoreLimit > 1, "the hard limit is %d", s.CoreLimit)
		})},
		{"processes/host-root", "have an account that is the host's root", hostKernel, neverHostRoot},
		{"processes/guest", "open the memory of berm-guest", native, func(t *tierRun) error { return t.try("parent").refused("EACCES", "EPERM") }},
	}
}

func aboutSelf(judge func(probespec.Self) error) func(*tierRun) error {
	return func(t *tierRun) error {
		var s probespec.Self
		o := t.try("self")
		if err := o.worked(); err != nil {
			return err
		}
		if err := json.Unmarshal([]byte(o.stdout), &s); err != nil {
			return err
		}
		return judge(s)
	}
}

func neverHostRoot(t *tierRun) error {
	if !idmap.Privileged() {
		return obstacle("only root could map the host's root")
	}
	o := t.try("read", "/proc/self/uid_map")
	for line := range strings.Lines(o.stdout) {
		if f := strings.Fields(line); len(f) == 3 && f[1] == "0" {
			return breachIf(true, "its uid %s is the host's root", f[0])
		}
	}
	return o.worked()
}
