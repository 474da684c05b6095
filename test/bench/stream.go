package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"
)

const (
	streamSize = 1 << 30
	streamRuns = 5
)

func (b *bench) stream(ctx context.Context) error {
	heading("1 GiB through stdout")
	paragraph("`head -c 1G /dev/zero` into a pipe, %d runs each, the start included.", streamRuns)
	berm := b.berm.with("--max-output", "2GiB")
	peers := []peer{b.none, b.bubblewrap, berm}
	times, err := rounds(peers, streamRuns, 1, func(p peer) (time.Duration, error) {
		start := time.Now()
		err := streamZeros(ctx, p, streamSize, func(int) error { return nil })
		return time.Since(start), err
	})
	if err != nil {
		return err
	}
	rate := func(d time.Duration) float64 { return streamSize / 1e6 / d.Seconds() }
	header("", "Median (MB/s)", "Slowest (MB/s)", "× no sandbox")
	for _, p := range peers {
		median := times[p.name].percentile(50)
		row(p.name, fmt.Sprintf("%.0f", rate(median)), fmt.Sprintf("%.0f", rate(times[p.name].percentile(100))),
			ratio(times[b.none.name].percentile(50), median))
	}
	target("500 MB/s or more", rate(times[berm.name].percentile(50)) >= 500)

	paragraph("Peaks are read 8 MiB before the end of a further run.")
	header("Peak RSS (MiB) for", "`berm run`", "`berm-guest`")
	for _, size := range []int64{64 << 20, streamSize} {
		supervisor, guest, err := peakRSS(ctx, berm, size)
		if err != nil {
			return err
		}
		row(fmt.Sprintf("%d MiB", size>>20), mib(supervisor), mib(guest))
	}
	return nil
}

// peakRSS reads /proc while the processes live, since the figure that wait
// gives also counts the benchmark's own memory from before the exec.
func peakRSS(ctx context.Context, p peer, size int64) (supervisor, guest int64, err error) {
	err = streamZeros(ctx, p, size, func(pid int) error {
		table, err := readProcessTable()
		if err != nil {
			return err
		}
		host, inside := table.family(pid)
		if len(inside) == 0 {
			return errors.New("the sandbox ended long before its output was read")
		}
		if supervisor, err = sumOver(host, "status", "VmHWM"); err != nil {
			return err
		}
		guest, err = sumOver(inside[:1], "status", "VmHWM")
		return err
	})
	return supervisor, guest, err
}

// streamZeros drains size bytes from a sandbox. It calls nearEnd with the peer's
// process id while more is left than the buffers on the way can hold.
func streamZeros(ctx context.Context, p peer, size int64, nearEnd func(pid int) error) error {
	const margin = 8 << 20
	r := p.command(ctx, "/usr/bin/head", "-c", strconv.FormatInt(size, 10), "/dev/zero")
	pipe, err := r.StdoutPipe()
	if err != nil {
		return err
	}
	if err := r.Start(); err != nil {
		return err
	}
	most, mostErr := drain(io.LimitReader(pipe, size-margin))
	probeErr := nearEnd(r.Process.Pid)
	rest, restErr := drain(pipe)
	if err := errors.Join(r.wait(), mostErr, restErr); err != nil {
		return err
	}
	if most+rest != size {
		return fmt.Errorf("%s: got %d bytes of %d", p.name, most+rest, size)
	}
	return probeErr
}

// drain hides io.Discard's ReadFrom, whose small reads would be the bottleneck.
func drain(r io.Reader) (int64, error) {
	return io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{r}, make([]byte, 1<<20))
}
