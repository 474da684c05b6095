package microvm

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/host/launcher"
	"github.com/berm-sandbox/berm/internal/host/tier"
)

// addProgram puts the monitor and its shared libraries in its jail, and starts its command.
func (e engine) addProgram(c *launcher.Monitor) error {
	libraries, err := e.libraries()
	if err != nil {
		return err
	}
	var dirs []string
	for _, name := range libraries {
		c.Programs, dirs = append(c.Programs, tier.InternalMount(name, name)), append(dirs, filepath.Dir(name))
	}
	c.Command = []string{"/" + string(e.program())}
	c.Programs = append(c.Programs, tier.InternalMount(e.path, c.Command[0]))
	c.Env = []string{"LD_LIBRARY_PATH=" + strings.Join(slices.Compact(slices.Sorted(slices.Values(dirs))), ":")}
	return nil
}

var traced sync.Map // libraries, by the program's path and time of change

// libraries asks the program's own loader, as ldd does.
func (e engine) libraries() ([]string, error) {
	program, key := e.path, e.identity()
	if known, ok := traced.Load(key); ok {
		return known.([]string), nil
	}
	f, err := os.Open(program)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	page := make([]byte, 4096)
	if _, _ = f.Read(page); !bytes.HasPrefix(page, []byte("\x7fELF")) {
		return nil, fmt.Errorf("%s is a script, and its jail has no shell", termsafe.Line(program))
	} else if !bytes.Contains(page, []byte("/ld-")) {
		return nil, nil
	}
	trace := exec.Command(program, "--version") //nolint:noctx // the loader prints a list, and exits
	trace.Env = []string{"LD_TRACE_LOADED_OBJECTS=1"}
	out, err := trace.Output()
	if err != nil || bytes.Contains(out, []byte("not found")) {
		return nil, fmt.Errorf("%s lacks a library: run ldd on it", termsafe.Line(program))
	}
	var libraries []string
	for line := range strings.Lines(string(out)) {
		if start, end := strings.Index(line, "/"), strings.LastIndex(line, " (0x"); start >= 0 && end > start {
			libraries = append(libraries, filepath.Clean(line[start:end]))
		}
	}
	traced.Store(key, libraries)
	return libraries, nil
}
