//go:build kube

package kube

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/berm-sandbox/berm/internal/api/client"
)

// memory adds up the KiB of anonymous memory of this network namespace's processes, by their names.
func memory() map[string]int {
	sums, anonymous := map[string]int{}, regexp.MustCompile(`RssAnon:\s*(\d+)`)
	own, _ := os.Readlink("/proc/self/ns/net")
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range all {
		status, _ := os.ReadFile(dir + "/status") // it may have ended
		line, _ := os.ReadFile(dir + "/cmdline")
		name, _, _ := strings.Cut(string(line), "\x00")
		network, _ := os.Readlink(dir + "/ns/net")
		if found := anonymous.FindSubmatch(status); found != nil && (network == own || strings.Contains(name, "berm-g")) {
			size, _ := strconv.Atoi(string(found[1]))
			sums[filepath.Base(name)] += size
		}
	}
	return sums
}

// TestManyPods logs the costs that the guide's sizing comes from.
func TestManyPods(t *testing.T) {
	if !sealed(t) {
		return
	}
	const count = 100
	c, _ := onStandIn(t)
	s := c.serve(t, "--pool", "1", "--cpus", "0.5")
	var all []*client.Sandbox
	var starts, commands []time.Duration
	before := memory()
	for i := range count {
		await(t, "the pool", func() bool { return s.Metric(t, "berm_pool_waiting") > 0 })
		began := time.Now()
		all = append(all, s.create())
		s.prints(all[i], fmt.Sprint("echo >f ", i), "")
		starts = append(starts, time.Since(began))
	}
	idle := memory()
	for i, b := range all {
		began := time.Now()
		s.prints(b, "cat f", fmt.Sprintln(i))
		commands = append(commands, time.Since(began))
		s.prints(b, "! wget -q http://denied.test 2>/dev/null", "") // which starts its gateway
	}
	online := memory()
	for _, name := range []string{"berm", "berm-gateway", "berm-guest", "kube-apiserver", "etcd"} {
		t.Logf("%s: %d KiB at first; for each sandbox %d more, and %d with its gateway", name, before[name], (idle[name]-before[name])/count, (online[name]-before[name])/count)
	}
	slices.Sort(starts)
	slices.Sort(commands)
	t.Logf("a pod is %d bytes of JSON; from the pool to the first command's end takes %v, and a later command %v", len(marshal(s.podOf(all[0]))), starts[count/2], commands[count/2])
	s.stop()
	awaitNoPod(t)
}
