package sandbox

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/berm-sandbox/berm/internal/proto/guestwire"
	"github.com/berm-sandbox/berm/internal/testutil/testenv"
)

func TestAGuestsDiskIsBoundedAndRecorded(t *testing.T) {
	t.Parallel()
	chunk := make([]byte, 1<<20)
	send := func(chunks int) *Sandbox {
		s, _ := start(t, Options{}, func(_ guestwire.Op, ch *guestwire.Channel) {
			for range chunks {
				_, _ = ch.Write(chunk)
			}
			_ = errors.Join(ch.Send(guestwire.KindEnd, nil), ch.SendStatus(nil))
		})
		return s
	}
	var saved bytes.Buffer
	s := send(1)
	if testenv.Check(t, s.Transfers.SaveDisk(t.Context(), &saved)); saved.Len() != len(chunk) {
		t.Errorf("%d bytes were saved", saved.Len())
	}
	if log := testenv.Read(t, s.home+"/audit/"+s.ID()+".jsonl"); !strings.Contains(log, "(saved disk)") {
		t.Errorf("the record is %s", log)
	}
	testenv.Refused(t, send(40).Transfers.SaveDisk(t.Context(), io.Discard), "more than its 1 MiB disk")
}
