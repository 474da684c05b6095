package testenv

import (
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// A Server is a real `berm serve`, on loopback.
type Server struct {
	*exec.Cmd
	Home, URL, Key string
}

// Serve starts one on a state folder, and stops it after the test, whose log gets its own.
func Serve(t *testing.T, home string, flags ...string) *Server {
	t.Helper()
	s := &Server{Cmd: exec.Command(Bin()+"/berm", append([]string{"serve", "--listen", "127.0.0.1:0"}, flags...)...), Home: home}
	s.Env, s.Stderr = append(os.Environ(), "BERM_HOME="+home), t.Output()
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

// Metric returns the value of one that has no labels.
func (s *Server) Metric(t *testing.T, name string) int {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, s.URL+"/metrics", nil)
	Check(t, err)
	request.Header.Set("X-API-Key", s.Key)
	reply, err := http.DefaultClient.Do(request)
	Check(t, err)
	text, err := io.ReadAll(reply.Body)
	_, rest, _ := strings.Cut(string(text), "\n"+name+" ")
	number, _, _ := strings.Cut(rest, "\n")
	value, parseErr := strconv.ParseFloat(number, 64)
	Check(t, errors.Join(err, parseErr, reply.Body.Close()))
	return int(value)
}
