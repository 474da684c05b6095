package main

import (
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"
)

// earlier sets this berm's pooled start beside that of the one that -before names.
func (b *bench) earlier(ctx context.Context) error {
	if b.before == "" || os.Geteuid() != 0 {
		return nil
	}
	before, err := bermPeer(b.before, b.dir)
	if err != nil {
		return err
	}
	before.name = "before"
	heading("Pooled start, beside an earlier berm")
	paragraph("Create from the pool, and run `true`, in shuffled pairs with %s. CPU time is for each sandbox's whole life, in the server and all that it starts.", before.version)
	header("", "Before (ms)", "Now (ms)", "× before", "CPU before (ms)", "CPU now (ms)", "× before")
	met := true
	for _, tier := range servedTiers {
		for _, volumes := range [][]string{nil, {"empty"}} {
			times, cpu, err := b.pooledPairs(ctx, []peer{before, b.berm}, tier.name, volumes)
			if err != nil {
				return err
			}
			was, is := times[before.name].percentile(50), times[b.berm.name].percentile(50)
			row(strings.Join(append([]string{tier.name}, volumes...), ", with a volume that is "), ms(was), ms(is), ratio(is, was),
				ms(cpu[before.name]), ms(cpu[b.berm.name]), ratio(cpu[b.berm.name], cpu[before.name]))
			met = met && is <= was
		}
	}
	target("no slower than before", met)
	return nil
}

// pooledPairs returns each berm's times, and its CPU time for one sandbox.
func (b *bench) pooledPairs(ctx context.Context, berms []peer, tier string, volumes []string) (times map[string]samples, cpu map[string]time.Duration, err error) {
	servers, cpu := map[string]*server{}, map[string]time.Duration{}
	start := func(p peer) (time.Duration, error) {
		took, err := servers[p.name].firstCommand(ctx, volumes, "/usr/bin/true")
		return took, errors.Join(err, servers[p.name].settle(ctx))
	}
	for _, p := range berms {
		s, startErr := p.startServer(ctx, b.dir+"/"+strings.Join(append([]string{p.name, tier}, volumes...), "-"), "--tier", tier)
		if startErr != nil {
			return nil, nil, startErr
		}
		defer func() { err = errors.Join(err, s.stop()) }()
		for _, name := range volumes {
			err = errors.Join(err, s.createVolume(ctx, name))
		}
		servers[p.name] = s
	}
	if _, warmErr := rounds(berms, 3, 1, start); err != nil || warmErr != nil {
		return nil, nil, errors.Join(err, warmErr)
	}
	runs := b.runs/2 + 1
	addCPU := func(sign time.Duration) {
		for name, s := range servers {
			used, readErr := cpuTime(s.Process.Pid)
			cpu[name], err = cpu[name]+sign*used/time.Duration(runs), errors.Join(err, readErr)
		}
	}
	addCPU(-1)
	times, runErr := rounds(berms, runs, 1, start)
	addCPU(1)
	return times, cpu, errors.Join(err, runErr)
}

// cpuTime returns that of a child of the benchmark and all its descendants, living or waited for.
func cpuTime(pid int) (sum time.Duration, _ error) {
	const tick = 10 * time.Millisecond // USER_HZ is 100 on every Linux that berm runs on
	table, err := readProcessTable()
	host, inside := table.family(pid)
	for _, p := range append(host, inside...) {
		text, _ := os.ReadFile(procPath(p.pid, "stat")) // it may have ended
		if fields := strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:])); len(fields) > 14 {
			for _, field := range fields[11:15] { // utime, stime, cutime and cstime
				ticks, _ := strconv.Atoi(field)
				sum += time.Duration(ticks) * tick
			}
		}
	}
	return sum, err
}
