package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"syscall"

	"github.com/berm-sandbox/berm/internal/api/command"
	"github.com/berm-sandbox/berm/internal/policy"
)

// ProcessService starts the path of each RPC on commands.
const ProcessService = "/process.Process/"

// A Codec lets Connect carry plain structs, under a name such as "json". Their tags follow
// the JSON form of E2B's protobuf messages, which is all that its SDKs send.
type Codec string

// Name implements connect.Codec.
func (c Codec) Name() string { return string(c) }

// Marshal implements connect.Codec.
func (Codec) Marshal(v any) ([]byte, error) { return json.Marshal(v) }

// MarshalAppend lets Connect reuse its buffers. Without it, Connect adds each message's buffer
// to its pool and never takes one out, so the heap grows with all that a command prints.
func (Codec) MarshalAppend(to []byte, v any) ([]byte, error) {
	b := bytes.NewBuffer(to)
	if err := json.NewEncoder(b).Encode(v); err != nil {
		return nil, err
	}
	return b.Bytes()[:b.Len()-len("\n")], nil
}

// Unmarshal implements connect.Codec.
func (Codec) Unmarshal(text []byte, v any) error { return json.Unmarshal(text, v) }

// Empty is a message with no fields.
type Empty struct{}

// A Config is what a process was started as.
type Config struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

// A Terminal has a size.
type Terminal struct {
	Size struct {
		Cols uint16 `json:"cols"`
		Rows uint16 `json:"rows"`
	} `json:"size"`
}

// Start asks for a process. Its stdin is open unless it says otherwise.
type Start struct {
	Process Config    `json:"process"`
	PTY     *Terminal `json:"pty,omitempty"`
	Tag     string    `json:"tag,omitempty"`
	Stdin   *bool     `json:"stdin,omitempty"`
	// Berm is from berm's own client, which gets a whole result whatever ended the command.
	Berm *StartOptions `json:"berm,omitempty"`
}

// StartOptions are what E2B's message has no field for.
type StartOptions struct {
	Timeout   policy.Duration `json:"timeout,omitzero"`
	OneOutput bool            `json:"oneOutput,omitempty"`
	// Argv, if it is there, has the arguments that JSON would change, and Env the variables.
	Argv [][]byte `json:"argv,omitempty"`
	Env  [][]byte `json:"env,omitempty"`
}

// A Selector names a process.
type Selector struct {
	Pid int    `json:"pid,omitempty"`
	Tag string `json:"tag,omitempty"`
}

// An Input is for a process's stdin or its terminal.
type Input struct {
	Stdin []byte `json:"stdin,omitempty"`
	PTY   []byte `json:"pty,omitempty"`
}

// A Control is the request of Connect, Update, SendInput, SendSignal and CloseStdin.
type Control struct {
	Process Selector  `json:"process"`
	Input   Input     `json:"input,omitzero"`
	PTY     *Terminal `json:"pty,omitempty"`
	Signal  Signal    `json:"signal,omitempty"`
}

// A Signal comes as a number, or as one of E2B's two names.
type Signal syscall.Signal

// UnmarshalJSON implements [json.Unmarshaler].
func (s *Signal) UnmarshalJSON(text []byte) error {
	name := strings.NewReplacer("SIGNAL_SIGTERM", "15", "SIGNAL_SIGKILL", "9").Replace(strings.Trim(string(text), `"`))
	n, err := strconv.Atoi(name)
	if *s = Signal(n); err != nil {
		return fmt.Errorf("there is no signal %.40s", text)
	}
	return nil
}

// An Update is one message of a process's stream. It has one of its event's fields.
type Update struct {
	Event Event `json:"event"`
}

// An Event is what an [Update] says.
type Event struct {
	Start     *Selector `json:"start,omitempty"`
	Data      *Data     `json:"data,omitempty"`
	End       *End      `json:"end,omitempty"`
	Keepalive *Empty    `json:"keepalive,omitempty"`
}

// Data is some output.
type Data struct {
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
	PTY    []byte `json:"pty,omitempty"`
}

// End is how a process ended.
type End struct {
	ExitCode int    `json:"exitCode"`
	Exited   bool   `json:"exited"`
	Status   string `json:"status"`
	Error    string `json:"error,omitempty"`
	// These are for berm's own client.
	Result  *command.Result `json:"berm,omitempty"`
	Failure string          `json:"bermFailure,omitempty"`
}
