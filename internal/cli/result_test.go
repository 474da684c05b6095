package cli

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm/internal/api/command"
)

func TestOutputSurvivesBeingEscapedInPieces(t *testing.T) {
	t.Parallel()
	for shift := range 8 {
		text := strings.Repeat("x", shift) + strings.Repeat("😀\"\x00€", 20_000)
		var out bytes.Buffer
		var got struct {
			Stdout, Stderr string
			Stdout64       []byte `json:"stdout_base64"`
			Stderr64       []byte `json:"stderr_base64"`
		}
		if err := printResult(&out, command.Result{}, []byte(text), []byte(text+"\xff"), nil); err != nil {
			t.Fatal(err)
		}
		if err := json.Unmarshal(out.Bytes(), &got); err != nil {
			t.Fatal(err)
		}
		if got.Stdout != text || got.Stdout64 != nil || got.Stderr != text+"\ufffd" || string(got.Stderr64) != text+"\xff" {
			t.Errorf("shifted by %d, the output came back changed", shift)
		}
	}
}
