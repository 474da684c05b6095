package microvm

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/host/launcher"
	"github.com/berm-sandbox/berm/internal/host/snapshot"
)

// A qmp is a talk with QEMU. After its first error, it does nothing.
type qmp struct {
	socket *os.File
	lines  *bufio.Scanner
	err    error
}

// talk lends one until ctx ends.
func (v *vm) talk(ctx context.Context, do func(*qmp)) error {
	q := &qmp{socket: v.control, lines: bufio.NewScanner(v.control)}
	_ = v.control.SetDeadline(time.Time{}) // a closed one shows at the first call
	defer context.AfterFunc(ctx, func() { _ = v.control.SetDeadline(time.Now()) })()
	v.greet.Do(func() { q.call("qmp_capabilities", object{}) })
	if do(q); q.err != nil {
		return cmp.Or(context.Cause(ctx), q.err)
	}
	return nil
}

// call returns the status in the answer, if it has one.
func (q *qmp) call(command string, arguments object, files ...*os.File) (status string) {
	if q.err != nil {
		return ""
	}
	request, _ := json.Marshal(object{"execute": command, "arguments": arguments}) // it is made of strings and numbers
	for q.err = launcher.SendFiles(q.socket, request, files...); q.err == nil && q.lines.Scan(); {
		var reply struct {
			Return *struct{ Status string }
			Error  *struct{ Desc string }
		}
		if _ = json.Unmarshal(q.lines.Bytes(), &reply); reply.Return != nil { // any other line is an event
			return reply.Return.Status
		} else if reply.Error != nil {
			q.err = errors.New(termsafe.Line(reply.Error.Desc))
		}
	}
	q.err = fmt.Errorf("asking QEMU to %s: %w", command, cmp.Or(q.err, q.lines.Err(), io.ErrUnexpectedEOF))
	return ""
}

// migrate sends or takes the machine's state, and waits for the end. apart leaves out memory that is in a file of its own.
func (q *qmp) migrate(command string, state *os.File, apart bool) {
	q.call("migrate-set-capabilities", object{"capabilities": []object{{"capability": "x-ignore-shared", "state": apart}}})
	q.call("migrate-set-parameters", object{"max-bandwidth": 1 << 40})
	q.call("getfd", object{"fdname": "state"}, state)
	q.call(command, object{"uri": "fd:state"})
	for began := time.Now(); q.err == nil; time.Sleep(time.Millisecond + time.Since(began)/50) {
		switch q.call("query-migrate", object{}) {
		case "completed":
			return
		case "failed", "cancelled":
			q.err = errors.New("QEMU could not save or restore the machine")
		}
	}
}

// save keeps memory in a file of its own if the VM has it in one, which one that was restored doesn't.
func (qemu) save(ctx context.Context, v *vm, w *snapshot.Writer, saveDisks func() error) error {
	state, err := w.File(savedState)
	if err != nil {
		return err
	}
	err = v.talk(ctx, func(q *qmp) {
		q.call("stop", object{})
		q.migrate("migrate", state, v.ram != nil)
	})
	if err == nil && v.ram != nil {
		err = w.Copy(savedMemory, v.ram)
	}
	if err == nil {
		err = saveDisks()
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	return errors.Join(err, v.talk(ctx, func(q *qmp) {
		q.call("migrate_cancel", object{})
		q.call("cont", object{})
	}))
}

func (qemu) restore(ctx context.Context, v *vm, l *launch) error {
	state, err := os.Open(l.from.Path(savedState))
	if err != nil {
		return err
	}
	defer state.Close()
	return v.talk(ctx, func(q *qmp) {
		q.migrate("migrate-incoming", state, l.from.Has(savedMemory))
		q.call("cont", object{})
	})
}
