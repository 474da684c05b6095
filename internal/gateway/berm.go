package gateway

import (
	"context"
	"os"
	"sync"

	"github.com/berm-sandbox/berm/internal/ask"
)

// berm is the process that decides. If it has gone, so has the gateway: nothing here
// needs to handle that.
type berm struct {
	conn *ask.Conn

	mu      sync.Mutex
	last    uint64
	waiting map[uint64]chan reply
}

type reply struct {
	*ask.Answer
	file *os.File
}

// ask sends m, and returns where its answer will come.
func (b *berm) ask(m ask.Message) <-chan reply { return b.send(&m) }

// askUntil withdraws its question when ctx ends, so that nobody approves or pays for a
// call that its client has given up on.
func (b *berm) askUntil(ctx context.Context, m ask.Message) *ask.Answer {
	answered := b.send(&m)
	defer context.AfterFunc(ctx, func() { b.tell(ask.Message{ID: m.ID, Withdrawn: true}) })()
	return (<-answered).Answer
}

func (b *berm) send(m *ask.Message) <-chan reply {
	answered := make(chan reply, 1)
	b.mu.Lock()
	b.last++
	m.ID, b.waiting[b.last] = b.last, answered
	b.mu.Unlock()
	b.tell(*m)
	return answered
}

func (b *berm) tell(m ask.Message) { _ = b.conn.Send(&m, nil) }

// refuse has berm record a refusal of the gateway's own.
func (b *berm) refuse(r ask.Refused) *ask.Answer {
	r.Method, r.Path, r.Reason = clip(r.Method, 64), clip(r.Path, 1024), clip(r.Reason, 1024)
	return (<-b.ask(ask.Message{Refused: &r})).Answer
}

func (b *berm) listen(drain func()) error {
	for {
		m, file, err := b.conn.Receive()
		if err != nil {
			return err
		}
		if m.Drain {
			go func() {
				drain()
				b.tell(ask.Message{ID: m.ID, Drained: true})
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
