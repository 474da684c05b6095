package gateway

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/berm-sandbox/berm/internal/proto/gatewayrpc"
)

// A hostClient talks to berm, which makes the decisions. If it has gone, so has the gateway: nothing here
// needs to handle that.
type hostClient struct {
	conn *gatewayrpc.Conn

	mu      sync.Mutex
	last    uint64
	waiting map[uint64]chan reply
	// responses wait for the next message. flushing says that a timer will send one.
	responses []gatewayrpc.Response
	flushing  bool
}

type reply struct {
	*gatewayrpc.Answer
	file *os.File
}

// ask sends m, and returns where its answer will come.
func (b *hostClient) ask(m gatewayrpc.Message) <-chan reply { return b.send(&m) }

// askUntil withdraws its question when ctx ends, so that nobody approves or pays for a
// call that its client has given up on.
func (b *hostClient) askUntil(ctx context.Context, m gatewayrpc.Message) *gatewayrpc.Answer {
	answered := b.send(&m)
	defer context.AfterFunc(ctx, func() { b.tell(gatewayrpc.Message{ID: m.ID, Withdrawn: true}) })()
	return (<-answered).Answer
}

func (b *hostClient) send(m *gatewayrpc.Message) <-chan reply {
	answered := make(chan reply, 1)
	b.mu.Lock()
	b.last++
	m.ID, b.waiting[b.last] = b.last, answered
	b.mu.Unlock()
	b.tell(*m)
	return answered
}

// tell sends m, and with it the responses that were waiting.
func (b *hostClient) tell(m gatewayrpc.Message) {
	b.mu.Lock()
	m.Responses, b.responses = b.responses, nil
	b.mu.Unlock()
	_ = b.conn.Send(&m, nil)
}

// report lets a response wait a moment for another message, which saves waking berm.
func (b *hostClient) report(r gatewayrpc.Response) {
	const most, wait = 64, 50 * time.Millisecond
	b.mu.Lock()
	b.responses = append(b.responses, r)
	full := len(b.responses) >= most || r.Error != ""
	if !b.flushing {
		b.flushing = true
		time.AfterFunc(wait, func() {
			b.mu.Lock()
			b.flushing = false
			b.mu.Unlock()
			b.tell(gatewayrpc.Message{})
		})
	}
	if b.mu.Unlock(); full {
		b.tell(gatewayrpc.Message{})
	}
}

// refuse has berm record a refusal of the gateway's own.
func (b *hostClient) refuse(r gatewayrpc.Refused) *gatewayrpc.Answer {
	r.Method, r.Path, r.Reason = clip(r.Method, 64), clip(r.Path, 1024), clip(r.Reason, 1024)
	return (<-b.ask(gatewayrpc.Message{Refused: &r})).Answer
}

func (b *hostClient) listen(drain func(cut []gatewayrpc.Flow) gatewayrpc.Message) error {
	for {
		m, file, err := b.conn.Receive()
		if err != nil {
			return err
		}
		if m.Drain {
			go func() {
				report := drain(m.Cut)
				report.ID = m.ID
				b.tell(report)
			}()
			continue
		}
		b.mu.Lock()
		answered := b.waiting[m.ID]
		delete(b.waiting, m.ID)
		b.mu.Unlock()
		answered <- reply{m.Answer, file}
	}
}

func clip(s string, n int) string { return s[:min(len(s), n)] }
