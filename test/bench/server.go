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
	"slices"
	"strings"
	"time"
)

const benchKey = "a-key-for-the-benchmark-alone"

// A server is a `berm serve` in this thread's network, and one connection to it. It is
// spoken to as E2B's SDKs would.
type server struct {
	*run
	http http.Client
}

func (b *bench) startServer(ctx context.Context, flags ...string) (*server, error) {
	const address = "127.0.0.1:7376"
	p := b.berm
	p.prefix, p.env = []string{p.prefix[0], "serve", "--listen", address, "--log-level", "warn"}, append(slices.Clone(p.env), "BERM_API_KEY="+benchKey)
	s := &server{run: p.command(ctx, flags...)}
	if err := s.Start(); err != nil {
		return nil, err
	}
	// The transport would dial from another thread, and so in another network.
	conn, err := net.Dial("tcp", address)
	for began := time.Now(); err != nil && time.Since(began) < time.Minute; conn, err = net.Dial("tcp", address) {
		time.Sleep(20 * time.Millisecond)
	}
	if err != nil {
		return nil, errors.Join(err, s.stop())
	}
	only := make(chan net.Conn, 1)
	only <- conn
	close(only)
	s.http.Transport = &http.Transport{DisableCompression: true, MaxConnsPerHost: 1, DialContext: func(context.Context, string, string) (net.Conn, error) {
		if conn, ok := <-only; ok {
			return conn, nil
		}
		return nil, errors.New("the server closed the connection")
	}}
	return s, nil
}

func (s *server) stop() error {
	s.http.CloseIdleConnections()
	return errors.Join(s.Process.Signal(os.Interrupt), s.wait())
}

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

func (s *server) create(ctx context.Context, template string) (*box, error) {
	var reply bytes.Buffer
	b := &box{s: s}
	if err := s.send(ctx, "POST /sandboxes", strings.NewReader(`{"templateID": "`+template+`"}`), &reply, "X-API-Key", benchKey); err != nil {
		return nil, err
	}
	return b, json.Unmarshal(reply.Bytes(), b)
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
