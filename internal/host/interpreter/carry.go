package interpreter

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/policy"
)

// A Saved is a context in a snapshot. One with no Handle has no kernel.
type Saved struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Dir      string `json:"dir"`
	Handle   int    `json:"handle,omitempty"`
	Mark     string `json:"mark,omitempty"`
	Count    int    `json:"count,omitempty"`
}

// Hold keeps snippets from starting until release is called, and describes the contexts and their kernels, for a
// snapshot. A kernel that is still running a snippet after a while is left out.
func (in *Interpreter) Hold(ctx context.Context) (saved []Saved, kernels []*sandbox.Process, release func()) {
	busy, cancel := context.WithTimeout(ctx, (interrupts+1)*time.Second)
	defer cancel()
	var held []*Context
	for _, c := range in.List() {
		s := Saved{ID: c.ID, Language: c.Language, Dir: c.Dir}
		if c.tryTurn() || c.takeTurn(busy) == nil {
			held = append(held, c)
			c.mu.Lock()
			k := c.kernel
			c.mu.Unlock()
			if k != nil && !k.dead() && k.awaitStart(ctx) == nil {
				s.Handle, s.Mark, s.Count, kernels = k.Handle(), k.mark, k.count, append(kernels, k.Process)
			}
		}
		saved = append(saved, s)
	}
	return saved, kernels, func() {
		for _, c := range held {
			<-c.turn
		}
	}
}

func (c *Context) tryTurn() bool {
	select {
	case c.turn <- struct{}{}:
		return true
	default:
		return false
	}
}

// Adopt takes up the contexts that a new interpreter's sandbox came with. Each kernel gets the
// variables, and fresh randomness, before its next snippet.
func (in *Interpreter) Adopt(saved []Saved) error {
	for _, s := range saved {
		l, err := findLanguage(s.Language)
		if err != nil {
			return err
		}
		c, _ := in.Find(s.ID)
		if c == nil {
			c = in.newContext(s.ID, s.Language, s.Dir)
			in.contexts = append(in.contexts, c)
		}
		if c.kernel, err = newKernel(l, s.Mark, func(streams sandbox.Command) (*sandbox.Process, error) { return in.s.Adopt(s.Handle, streams) }); err != nil {
			return err
		} else if c.kernel != nil {
			c.kernel.count = s.Count
			go c.kernel.requests.Write(l.reseedRequest(slices.Concat(in.s.Env(), in.env))) //nolint:errcheck // it fails only when the kernel has died
		}
	}
	return nil
}

// reseedRequest returns a silent request that reseeds a restored kernel's generators and sets its variables.
func (l language) reseedRequest(env []string) []byte {
	variables, script := map[string]string{}, "RANDOM=$SRANDOM"
	for _, entry := range env {
		if name, value, _ := strings.Cut(entry, "="); variableName.MatchString(name) {
			variables[name] = value
			script += "\nexport " + assignment(name, value)
		}
	}
	if l.name == "bash" {
		return []byte("\x00" + script + "\x00")
	}
	request, _ := json.Marshal(map[string]any{"renew": variables}) // it is made of strings
	return append(request, '\n')
}

// warmMark is that of each kernel that this process starts in a pool.
var warmMark = rand.Text()

// PooledKernel returns the Python kernel that can wait in a pool for a sandbox with these limits and variables, and the
// context that it would be. It returns nil if it would not do.
func PooledKernel(limits policy.Limits, env map[string]string) (*sandbox.PooledKernel, []Saved) {
	for name := range env { // some are read only as Python and its libraries load
		if slices.ContainsFunc([]string{"PYTHON", "IPYTHON", "PATH", "HOME", "LD_", "LC_", "LANG", "TZ", "MPL", "XDG_", "NPY_", "VIRTUAL_ENV"},
			func(prefix string) bool { return strings.HasPrefix(name, prefix) }) || strings.HasSuffix(name, "_THREADS") {
			return nil, nil
		}
	}
	if limits.Memory < 384*policy.MiB { // the imports would take too much of it
		return nil, nil
	}
	l := languages[0]
	return &sandbox.PooledKernel{Name: l.name, Args: l.args(), Env: append(l.variables(warmMark), "BERM_IMPORT=pandas matplotlib.pyplot"),
			Ready: "\x00" + warmMark + string(frameDone) + "\n", Rehearsal: `{"renew": {}, "rehearse": true}` + "\n"},
		[]Saved{{ID: l.name, Language: l.name, Handle: sandbox.WarmHandle, Mark: warmMark}}
}
