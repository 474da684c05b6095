package main

import (
	"context"
	"errors"
	"os"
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
	paragraph("Create from the pool, and run `true`, in shuffled pairs with %s. CPU time is for each sandbox's whole life, in the server and all that it starts; it needs cgroup v1.", before.version)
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
	servers, meters, cpu := map[string]*server{}, map[string]cpuMeter{}, map[string]time.Duration{}
	start := func(p peer) (time.Duration, error) {
		took, err := servers[p.name].firstCommand(ctx, volumes, "/usr/bin/true")
		return took, errors.Join(err, servers[p.name].settle(ctx))
	}
	for _, p := range berms {
		var s *server
		meter, startErr := metered(func() (err error) {
			s, err = p.startServer(ctx, b.dir+"/"+strings.Join(append([]string{p.name, tier}, volumes...), "-"), "--tier", tier)
			return err
		})
		defer func() { err = errors.Join(err, meter.close()) }()
		if startErr != nil {
			return nil, nil, startErr
		}
		defer func() { err = errors.Join(err, s.stop()) }()
		for _, name := range volumes {
			err = errors.Join(err, s.createVolume(ctx, name))
		}
		servers[p.name], meters[p.name] = s, meter
	}
	if _, warmErr := rounds(berms, 3, 1, start); err != nil || warmErr != nil {
		return nil, nil, errors.Join(err, warmErr)
	}
	runs := b.runs/2 + 1
	for name, meter := range meters {
		cpu[name] = meter.used()
	}
	times, err = rounds(berms, runs, 1, start)
	for name, meter := range meters {
		cpu[name] = (meter.used() - cpu[name]) / time.Duration(runs)
	}
	return times, cpu, err
}
