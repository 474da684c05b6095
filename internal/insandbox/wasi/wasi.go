// Package wasi runs a WebAssembly program on wazero, inside a sandbox.
//
// It doesn't trust the program. It trusts the sandbox to hold only files that the
// program may have, and to keep compiled code where the program can't write.
package wasi

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
	"github.com/tetratelabs/wazero/sys"
	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/seccomp"
	"github.com/berm-sandbox/berm/internal/base/wasmcache"
)

// Exit statuses, as a shell has them. A trap is like abort().
const (
	statusUnfit    = 126
	statusNotFound = 127
	statusTrap     = 134
)

// An Exit is how a program ended, if not with success. Err may be nil.
type Exit struct {
	Code int
	Err  error
}

func (e *Exit) Error() string { return fmt.Sprint("exit status ", e.Code) }

// A program is a module that is ready to start.
type program struct {
	runtime wazero.Runtime
	module  wazero.CompiledModule
	memory  *os.File // what its memory starts with, if the module doesn't say
}

// load compiles a module, or takes its code from a cache folder, if it is given one.
func load(binary []byte, cachePath string) (*program, error) {
	config := wazero.NewRuntimeConfigCompiler().WithDebugInfoEnabled(false).WithCoreFeatures(api.CoreFeaturesV2 |
		experimental.CoreFeaturesTailCall | experimental.CoreFeaturesExtendedConst | experimental.CoreFeaturesExceptionHandling)
	if cachePath != "" {
		cache, err := wazero.NewCompilationCacheWithDir(cachePath)
		if err != nil {
			return nil, err
		}
		config = config.WithCompilationCache(cache)
	}
	ctx := experimental.WithCompilationWorkers(context.Background(), runtime.GOMAXPROCS(0))
	p := &program{runtime: wazero.NewRuntimeWithConfig(ctx, config)}
	_, err := wasi_snapshot_preview1.Instantiate(ctx, p.runtime)
	if err == nil {
		p.module, err = p.runtime.CompileModule(ctx, binary)
	}
	return p, err
}

// Run compiles and runs the module at the path args[0].
func Run(args []string) error { return runFile(args[0], args) }

func runFile(name string, args []string) error {
	f, err := os.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return &Exit{statusNotFound, fmt.Errorf("%s: not found in the sandbox, nor on the host", args[0])}
	} else if err != nil {
		return &Exit{statusUnfit, err}
	}
	defer f.Close()
	p, _, err := loadChecked(args[0], f, "")
	if err != nil {
		return err
	}
	return p.run(args)
}

// Probe runs a module that does nothing.
func Probe() error {
	const empty = "\x00asm\x01\x00\x00\x00" + "\x01\x04\x01\x60\x00\x00" + "\x03\x02\x01\x00" + "\x07\x0a\x01\x06_start\x00\x00" + "\x0a\x04\x01\x02\x00\x0b"
	p, err := load([]byte(empty), "")
	if err != nil {
		return err
	}
	return p.run([]string{"probe"})
}

func (p *program) run(args []string) error {
	config, err := configure(args)
	if err != nil {
		return err
	}
	// What is left to a program that breaks out of its memory is what WASI gave it.
	if err := seccomp.InstallForWASI(); err != nil {
		return err
	}
	ctx := experimental.WithMemoryAllocator(context.Background(), experimental.MemoryAllocatorFunc(p.reserve))
	if isRuby(p.module) {
		err = p.runRuby(ctx, config, args)
	} else {
		_, err = p.runtime.InstantiateModule(ctx, p.module, config)
	}
	if exit, ok := errors.AsType[*sys.ExitError](err); ok {
		return &Exit{Code: int(exit.ExitCode() & 0xff)}
	} else if err != nil {
		return &Exit{statusTrap, fmt.Errorf("%s stopped: %s", args[0], describeTrap(err))}
	}
	return nil
}

// describeTrap leaves out wazero's stack trace, whose functions have no names.
func describeTrap(err error) string {
	text, _, _ := strings.Cut(err.Error(), "\nwasm stack trace")
	if _, cause, ok := strings.Cut(text, "failed: "); ok {
		text = cause
	}
	return strings.TrimSuffix(text, " (recovered by wazero)")
}

func configure(args []string) (wazero.ModuleConfig, error) {
	dir, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	// WASI has no working directory. Go takes it from PWD, and C's library starts at
	// /. So / shows the working directory, with the sandbox's own folders over it.
	files := wazero.NewFSConfig().WithDirMount(dir, "/")
	top, err := os.ReadDir("/")
	if err != nil {
		return nil, err
	}
	for _, entry := range top {
		name := "/" + entry.Name()
		if name == "/proc" || name == "/sys" || strings.HasPrefix(name, wasmcache.Prefix) {
			continue
		}
		// An empty folder that the program can't write to would only hide one of its own.
		if f, err := os.Open(name); err == nil {
			if inside, _ := f.Readdirnames(1); len(inside) > 0 || name == "/tmp" || name == dir {
				files = files.WithDirMount(name, name)
			}
			f.Close()
		}
	}
	config := wazero.NewModuleConfig().WithName("").WithArgs(args...).WithFSConfig(files).WithEnv("PWD", dir).
		WithStdin(os.Stdin).WithStdout(os.Stdout).WithStderr(os.Stderr).
		WithRandSource(random{}).WithSysWalltime().WithSysNanotime().WithSysNanosleep().WithOsyield(runtime.Gosched)
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		config = config.WithEnv(name, value)
	}
	return config, nil
}

// random is the kernel's generator. crypto/rand would add to every start.
type random struct{}

func (random) Read(p []byte) (int, error) { return unix.Getrandom(p, 0) }
