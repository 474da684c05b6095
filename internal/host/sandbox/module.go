package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/berm-sandbox/berm/internal/api/hostcopy"
	"github.com/berm-sandbox/berm/internal/base/binaries"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/base/wasmcache"
	"github.com/berm-sandbox/berm/internal/host/audit"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/policy/plan"
	"github.com/berm-sandbox/berm/internal/proto/filetree"
	"github.com/berm-sandbox/berm/internal/proto/guestwire"
)

// A compile has limits of its own, so that a task's fate doesn't depend on the cache.
const (
	compileMemory = 4 << 30
	compileDisk   = 1 << 30
	compileTime   = 10 * time.Minute
	compileFiles  = 16
)

// A Module is a task's WebAssembly program.
type Module struct {
	// Name is what commands call it. File is where it is on the host, if it is: else
	// Name is a path in the sandbox, and it is compiled each time that it is run.
	Name, File string
}

// A moduleRunner turns a module's command line into berm-wasm's.
type moduleRunner struct {
	Module
	// only means that nothing else may run, as on the wasm tier.
	only   bool
	mounts []tier.Mount
	source string // the copy of File that was compiled
	unfit  error  // why File can't run
	cache  *wasmcache.Cache
}

// close lets the compiled module be evicted.
func (l *moduleRunner) close() {
	if l != nil && l.cache != nil {
		l.cache.Release()
	}
}

// A startRefusal is the runtime's account of a module that it can't run, safe to print.
type startRefusal struct{ error }

func (u startRefusal) Unwrap() error { return u.error }

// command returns what to run in place of args. A nil launcher changes nothing.
func (l *moduleRunner) command(args []string) ([]string, error) {
	switch {
	case l == nil:
	case l.File != "" && args[0] == l.Name:
		return slices.Concat([]string{wasmcache.Runtime, "run-compiled", wasmcache.Compiled}, args), l.unfit
	case l.only || wasmcache.Named(args[0]):
		return slices.Concat([]string{wasmcache.Runtime, "run"}, args), nil
	}
	return args, nil
}

// newModuleRunner has the task's module compiled, unless that is in the cache.
func (t *task) newModuleRunner(ctx context.Context, on plan.Tier) (*moduleRunner, error) {
	if t.Module == nil {
		return nil, nil
	}
	runtime, err := binaries.WASM.Find()
	if err != nil {
		return nil, err
	}
	l := &moduleRunner{Module: *t.Module, only: on == plan.WASM, mounts: []tier.Mount{tier.InternalMount(runtime, wasmcache.Runtime)}}
	if l.File == "" {
		return l, nil
	}
	if err := t.private.CheckOutside(hostcopy.Resolve(l.File), hostcopy.WithinByInode); err != nil {
		return nil, fmt.Errorf("can't run %s: %w", termsafe.Line(l.File), err)
	}
	if l.cache, err = wasmcache.NewCache(t.Home, runtime); err != nil {
		return nil, err
	}
	dir, err := l.cache.Get(l.File, func(source io.Reader, dir string) error { return t.compile(ctx, on, l, source, dir) })
	if why, ok := errors.AsType[startRefusal](err); ok {
		l.unfit = why // it may be no module at all, so it stays out of the record
		return l, nil
	} else if err != nil {
		return nil, fmt.Errorf("can't prepare %s: %w", termsafe.Line(l.Name), err)
	}
	l.mounts, l.source = append(l.mounts, tier.InternalMount(dir, wasmcache.Compiled)), filepath.Join(dir, wasmcache.SourceFile)
	return l, nil
}

// compile makes the folder dir from a module, in a sandbox that has nothing else.
func (t *task) compile(ctx context.Context, on plan.Tier, l *moduleRunner, source io.Reader, dir string) error {
	if t.Progress != nil {
		defer time.AfterFunc(3*time.Second, func() {
			fmt.Fprintf(t.Progress, "berm: compiling %s, which is done once\n", termsafe.Line(l.Name))
		}).Stop()
	}
	limits := policy.Default().Limits
	limits.CPUs, limits.Memory, limits.Disk = t.Policy.Limits.CPUs, compileMemory, compileDisk
	m, err := t.bootInternal(ctx, on, tier.Spec{Image: image.Empty(), Limits: limits, Mounts: l.mounts})
	if err != nil {
		return err
	}
	const made = image.Home + "/compiled"
	err = m.step(ctx, compileTime, func() error {
		if err := m.runInternal(source, wasmcache.Runtime, "compile", l.Name, made); err != nil {
			return err
		}
		return m.fetch(made, dir)
	})
	if err != nil { // the step has destroyed the machine
		return err
	}
	return m.Destroy()
}

// fetch copies a small tree of plain files out of the machine.
func (m *machine) fetch(from, to string) error {
	ch, err := m.conn.Open(guestwire.OpGet, &guestwire.Path{Path: from, User: image.User, MaxSize: compileDisk})
	if err != nil {
		return err
	}
	defer ch.Close()
	x := filetree.NewExtractor(func(filetree.Entry) (*os.Root, string, error) {
		root, err := os.OpenRoot(filepath.Dir(to))
		return root, filepath.Base(to), err
	})
	defer x.Close()
	bytes, entries := &limitedReader{left: compileDisk, over: fmt.Errorf("the compiler left more than %s", policy.Size(compileDisk))}, 0
	err = filetree.Receive(ch, func(e filetree.Entry, content io.Reader) error {
		if entries++; entries > compileFiles || e.Kind != filetree.Dir && (e.Kind != filetree.File || e.Path == ".") {
			return errors.New("the compiler left something other than a few files")
		}
		e.ModTime, bytes.Reader = 0, content
		return x.Add(e, bytes)
	})
	if err != nil {
		return err
	}
	return ch.RecvStatus()
}

// record notes the module as a file that was put in.
func (l *moduleRunner) record(log *audit.Log) error {
	if l == nil || l.source == "" {
		return nil
	}
	const to = wasmcache.Compiled + "/" + wasmcache.SourceFile
	if err := log.Record(audit.Copy{Direction: "in", From: l.File, To: to}); err != nil {
		return err
	}
	f, err := os.Open(l.source)
	if err != nil {
		return err
	}
	defer f.Close()
	capture := log.Capture()
	err = hostcopy.CopyAll(capture, io.LimitReader(f, wasmcache.MaxSize))
	content, closeErr := capture.Close()
	if err = cmp.Or(err, closeErr); err != nil {
		return err
	}
	return log.Record(audit.File{Direction: "in", Path: to, Kind: "file", Mode: 0o444, Content: content})
}
