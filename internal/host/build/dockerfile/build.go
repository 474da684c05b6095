package dockerfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/shell"
	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/berm-sandbox/berm/internal/base/errhint"
	"github.com/berm-sandbox/berm/internal/host/build"
	"github.com/berm-sandbox/berm/internal/host/sandbox"
	"github.com/berm-sandbox/berm/internal/image"
)

const cacheSize = 8 << 30

// A Request is one build.
type Request struct {
	// Options are those of each step's sandbox. Home, Policy and Progress are set.
	sandbox.Options
	// File is the Dockerfile's path, or - for the standard input.
	File, Context string
	Name, Target  string
	Args          map[string]string
	NoCache       bool
	Limits        image.Limits
	// Log gets the steps and their output, which is untrusted text.
	Log io.Writer
}

type stage struct {
	*build.State
	name  string
	shell []string
	args  []string // NAME=VALUE
}

type job struct {
	Request
	builder *build.Builder
	context build.Context
	lex     *shell.Lex
	global  []string // the ARGs before the first FROM
	stages  []*stage
	held    []*image.Image
}

const platform = "linux/" + runtime.GOARCH

// Build stores the image, and says what it stored.
func Build(ctx context.Context, r Request) (string, error) {
	if name, err := image.Canonical(r.Name); err != nil || name == image.HostName {
		return "", errhint.With(cmp.Or(err, errors.New("the image host is built in")), "Give it another name, with -t.")
	}
	j := &job{Request: r, global: []string{"TARGETOS=linux", "BUILDOS=linux", "TARGETARCH=" + runtime.GOARCH, "BUILDARCH=" + runtime.GOARCH,
		"TARGETPLATFORM=" + platform, "BUILDPLATFORM=" + platform}}
	steps, err := j.read()
	if err != nil {
		return "", err
	}
	if j.context.Root, err = os.OpenRoot(r.Context); err != nil {
		return "", fmt.Errorf("opening the context: %w", err)
	}
	defer j.context.Root.Close()
	j.context.Check, j.context.Log = sandbox.CheckHostFile(r.Options), r.Log
	if j.context.Ignore, err = readIgnored(j.context.Root); err != nil {
		return "", fmt.Errorf(".dockerignore: %w", err)
	}
	space, err := build.OpenWorkspace(filepath.Join(r.Home, "build-cache"), cacheSize)
	if err != nil {
		return "", err
	}
	defer func() {
		space.Close()
		for _, im := range j.held {
			im.Close()
		}
	}()
	j.builder = &build.Builder{Start: j.start, Workspace: space, Log: r.Log, Fresh: r.NoCache, MaxCopy: int64(r.Policy.Limits.Disk)}
	for i, in := range steps {
		fmt.Fprintf(r.Log, "[%d/%d] %.200s\n", i+1, len(steps), in.Original)
		if err := j.do(ctx, in); err != nil {
			return "", fmt.Errorf("%s:%d: %w", r.File, in.StartLine, err)
		}
	}
	dir, err := j.builder.Package(ctx, j.stages[len(j.stages)-1].State, r.Limits.Bytes)
	if err != nil {
		return "", err
	}
	return image.Do(ctx, image.Request{Verb: image.Import, Home: r.Home, Name: r.Name, Path: dir, Limits: r.Limits}, nil, r.Progress)
}

// read returns the instructions up to the end of the target.
func (j *job) read() (_ []instruction, err error) {
	f := os.Stdin
	if j.File != "-" {
		if f, err = os.Open(j.File); err != nil {
			return nil, err
		}
		defer f.Close()
	}
	all, escape, err := parse(j.File, f)
	if j.lex = shell.NewLex(escape); err != nil || j.Target == "" {
		return all, err
	}
	end := slices.IndexFunc(all, func(in instruction) bool {
		return in.name == "FROM" && len(in.args) == 3 && strings.EqualFold(in.args[2], j.Target)
	})
	if end < 0 {
		return nil, fmt.Errorf("%s has no stage called %s", j.File, j.Target)
	}
	for end++; end < len(all) && all[end].name != "FROM"; {
		end++
	}
	return all[:end], nil
}

func readIgnored(root *os.Root) (*patternmatcher.PatternMatcher, error) {
	text, err := root.ReadFile(".dockerignore")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	patterns, err := ignorefile.ReadAll(strings.NewReader(string(text)))
	if err != nil {
		return nil, err
	}
	return patternmatcher.New(patterns)
}

func (j *job) start(ctx context.Context, s *build.State) (*sandbox.Sandbox, func() error, error) {
	o, p := j.Options, *j.Policy
	o.Policy, p.Image, o.Disk = &p, s.Image, s.Disk
	if err := s.CheckImage(o.Home); err != nil {
		return nil, nil, err
	}
	box, err := sandbox.Start(ctx, o)
	return box, box.Close, err
}

// find returns an earlier stage, or else a new one on an image, which it pulls if need be.
func (j *job) find(ctx context.Context, name string) (*stage, error) {
	for i, s := range j.stages {
		if strings.EqualFold(s.name, name) || strconv.Itoa(i) == name {
			return &stage{State: s.Clone(), shell: s.shell, args: slices.Clone(s.args)}, nil
		}
	}
	if name == "scratch" || name == image.HostName || name == "" {
		return nil, errhint.With(fmt.Errorf("berm can't build on %q", name), "Start from base, or from an image that is stored or can be pulled.")
	}
	im, err := image.Lookup(j.Home, name)
	if err != nil && name != image.BaseName && !errors.Is(err, image.ErrDamaged) {
		if !strings.ContainsAny(name, "/:@") { // here a bare word is meant as Docker Hub's
			name += ":latest"
		}
		im, err = image.Open(ctx, j.Home, name, j.Progress)
	}
	if err != nil {
		return nil, err
	}
	j.held = append(j.held, im)
	return &stage{State: build.From(im, "root", "/"), shell: []string{"/bin/sh", "-c"}}, nil
}
