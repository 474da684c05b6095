package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const benchKey = "a-key-for-the-benchmark-alone"

// A server is a `berm serve` in a network of its own, with no route out. It is spoken to as E2B's SDKs would.
type server struct {
	*run
	http http.Client
	live sync.Map // its boxes
}

func (b *bench) startServer(ctx context.Context, home string, flags ...string) (*server, error) {
	return b.berm.startServer(ctx, home, flags...)
}

func (p peer) startServer(ctx context.Context, home string, flags ...string) (*server, error) {
	const address = "127.0.0.1:7376"
	leave, err := seal(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	p.prefix, p.env = []string{p.prefix[0], "serve", "--listen", address, "--log-level", "error"}, append(slices.Clone(p.env), "BERM_API_KEY="+benchKey, "BERM_HOME="+home)
	s := &server{run: p.commandFor(ctx, time.Hour, flags...)}
	if err := s.Start(); err != nil {
		return nil, err
	}
	s.http.Transport = &http.Transport{DisableCompression: true, MaxIdleConnsPerHost: 1000, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return dialBeside(s.Process.Pid, address)
	}}
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if err := s.send(ctx, "GET /health", nil, io.Discard); err == nil {
			return s, nil
		} else if time.Since(began) > time.Minute {
			return nil, errors.Join(err, s.stop())
		}
	}
}

// dialBeside dials in a process's network.
func dialBeside(pid int, address string) (conn net.Conn, err error) {
	network, err := os.Open(procPath(pid, "ns/net"))
	if err != nil {
		return nil, err
	}
	defer network.Close()
	var dialing sync.WaitGroup
	dialing.Go(func() {
		runtime.LockOSThread() // so that the thread ends with this
		if err = unix.Setns(int(network.Fd()), unix.CLONE_NEWNET); err == nil {
			conn, err = net.Dial("tcp", address)
		}
	})
	dialing.Wait()
	return conn, err
}

// stop first kills its sandboxes, which it would otherwise save.
func (s *server) stop() (err error) {
	s.live.Range(func(b, _ any) bool {
		err = errors.Join(err, b.(*box).kill(context.Background()))
		return true
	})
	s.http.CloseIdleConnections()
	return errors.Join(err, s.Process.Signal(os.Interrupt), s.wait())
}

func (s *server) metric(ctx context.Context, name string) (int, error) {
	var reply bytes.Buffer
	if err := s.send(ctx, "GET /metrics", nil, &reply, "X-API-Key", benchKey); err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(reply.String(), "\n"+name+" ")
	value, _, _ := strings.Cut(rest, "\n")
	return strconv.Atoi(value)
}

// await waits until a metric has a value.
func (s *server) await(ctx context.Context, name string, want int) error {
	for began := time.Now(); time.Since(began) < runLimit; {
		time.Sleep(200 * time.Millisecond)
		if got, err := s.metric(ctx, name); err != nil || got == want {
			return err
		}
	}
	return fmt.Errorf("%s never came to %d", name, want)
}

// settle waits until its pool is full.
func (s *server) settle(ctx context.Context) error { return s.await(ctx, "berm_pool_lacking", 0) }

// send copies the reply to w. route is METHOD PATH, and headers are names and values in turn.
func (s *server) send(ctx context.Context, route string, body io.Reader, w io.Writer, headers ...string) error {
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, body)
	if err != nil {
		return err
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	reply, err := s.http.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode >= 300 {
		text, _ := io.ReadAll(reply.Body)
		return fmt.Errorf("%s: %s %s", route, reply.Status, text)
	}
	_, err = io.Copy(w, reply.Body)
	return err
}

// A box is a sandbox on a server.
type box struct {
	ID    string `json:"sandboxID"`
	Token string `json:"envdAccessToken"`
	s     *server
}

// create mounts each volume at /mnt/NAME.
func (s *server) create(ctx context.Context, template string, volumes ...string) (*box, error) {
	var mounts []map[string]string
	for _, name := range volumes {
		mounts = append(mounts, map[string]string{"name": name, "path": "/mnt/" + name})
	}
	body, _ := json.Marshal(map[string]any{"timeout": 3600, "templateID": template, "volumeMounts": mounts})
	var reply bytes.Buffer
	b := &box{s: s}
	if err := s.send(ctx, "POST /sandboxes", bytes.NewReader(body), &reply, "X-API-Key", benchKey); err != nil {
		return nil, err
	}
	s.live.Store(b, true)
	return b, json.Unmarshal(reply.Bytes(), b)
}

func (s *server) createVolume(ctx context.Context, name string) error {
	return s.send(ctx, "POST /volumes", strings.NewReader(`{"name": "`+name+`"}`), io.Discard, "X-API-Key", benchKey)
}

// firstCommand times a create and one command.
func (s *server) firstCommand(ctx context.Context, volumes []string, args ...string) (time.Duration, error) {
	return s.once(ctx, "base", func(b *box) (time.Duration, error) { return b.command(ctx, args...) }, volumes...)
}

func (b *box) kill(ctx context.Context) error {
	b.s.live.Delete(b)
	return b.s.send(ctx, "DELETE /sandboxes/"+b.ID, nil, io.Discard, "X-API-Key", benchKey)
}

// once times a create and a use, and then kills the sandbox.
func (s *server) once(ctx context.Context, template string, use func(*box) (time.Duration, error), volumes ...string) (time.Duration, error) {
	start := time.Now()
	b, err := s.create(ctx, template, volumes...)
	if err != nil {
		return 0, err
	}
	_, err = use(b)
	took := time.Since(start)
	return took, errors.Join(err, b.kill(ctx))
}

func (b *box) send(ctx context.Context, port, route, kind string, body io.Reader, w io.Writer) error {
	return b.s.send(ctx, route, body, w, "E2b-Sandbox-Id", b.ID, "E2b-Sandbox-Port", port, "X-Access-Token", b.Token, "Content-Type", kind)
}

// expect times a request, whose reply must hold some text.
func (b *box) expect(ctx context.Context, port, route, kind string, body []byte, want string) (time.Duration, error) {
	var reply bytes.Buffer
	start := time.Now()
	err := b.send(ctx, port, route, kind, bytes.NewReader(body), &reply)
	if err == nil && !strings.Contains(reply.String(), want) {
		err = fmt.Errorf("%s gave %q", route, reply.String())
	}
	return time.Since(start), err
}

func (b *box) command(ctx context.Context, args ...string) (time.Duration, error) {
	text, _ := json.Marshal(map[string]any{"process": map[string]any{"cmd": args[0], "args": args[1:]}, "stdin": false})
	framed := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(text))), text...)
	return b.expect(ctx, "49983", "POST /process.Process/Start", "application/connect+json", framed, `"status":"exit status 0"`)
}

func (b *box) evaluate(ctx context.Context, code, result string) (time.Duration, error) {
	text, _ := json.Marshal(map[string]string{"code": code})
	return b.expect(ctx, "49999", "POST /execute", "application/json", text, `"text":"`+result+`"`)
}
