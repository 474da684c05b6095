package testenv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// A Server is a real `berm serve`, on loopback.
type Server struct {
	*exec.Cmd
	Home, URL, Key string
	log            lockedText
}

type lockedText struct {
	sync.Mutex
	text []byte
}

func (l *lockedText) Write(p []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	l.text = append(l.text, p...)
	return len(p), nil
}

// Logged reports whether the server's log has some text.
func (s *Server) Logged(text string) bool {
	s.log.Lock()
	defer s.log.Unlock()
	return bytes.Contains(s.log.text, []byte(text))
}

// Serve starts one on a state folder, and stops it after the test, whose log gets its own.
func Serve(t *testing.T, home string, flags ...string) *Server {
	t.Helper()
	s := &Server{Cmd: exec.Command(Bin()+"/berm", append([]string{"serve", "--listen", "127.0.0.1:0"}, flags...)...), Home: home}
	s.Env, s.Stderr = append(os.Environ(), "BERM_HOME="+home), io.MultiWriter(t.Output(), &s.log)
	Check(t, s.Start())
	t.Cleanup(func() {
		_ = s.Process.Signal(syscall.SIGTERM) // the test may have stopped it
		_ = s.Wait()
	})
	var out []byte
	Eventually(t, "the server", func() bool {
		var ended unix.Siginfo
		if unix.Waitid(unix.P_PID, s.Process.Pid, &ended, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil && ended.Signo != 0 {
			t.Fatal("the server ended as it started")
		}
		env := exec.CommandContext(t.Context(), s.Path, "env", "--dotenv")
		env.Env = s.Env
		out, _ = env.Output()
		return len(out) > 0
	})
	for line := range strings.FieldsSeq(string(out)) {
		if name, value, _ := strings.Cut(line, "="); name == "BERM_SERVER" {
			s.URL = value
		} else if name == "BERM_API_KEY" {
			s.Key = value
		}
	}
	return s
}

// Send makes a request with the server's key, and copies the reply to w. route is METHOD PATH, and headers are names and values in turn.
func (s *Server) Send(ctx context.Context, w io.Writer, route, body string, headers ...string) error {
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(ctx, method, s.URL+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = http.Header{"X-Api-Key": {s.Key}, "Content-Type": {"application/json"}}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode >= http.StatusMultipleChoices {
		text, _ := io.ReadAll(reply.Body) // the status is the failure
		return fmt.Errorf("%s: %s %s", route, reply.Status, text)
	}
	_, err = io.Copy(w, reply.Body)
	return err
}

// Call is like Send, and returns the reply.
func (s *Server) Call(ctx context.Context, route, body string, headers ...string) (string, error) {
	var reply strings.Builder
	err := s.Send(ctx, &reply, route, body, headers...)
	return reply.String(), err
}

// Metric returns the value of one that has no labels.
func (s *Server) Metric(t *testing.T, name string) int {
	text, err := s.Call(t.Context(), "GET /metrics", "")
	_, rest, _ := strings.Cut(text, "\n"+name+" ")
	number, _, _ := strings.Cut(rest, "\n")
	value, parseErr := strconv.ParseFloat(number, 64)
	Check(t, errors.Join(err, parseErr))
	return int(value)
}
