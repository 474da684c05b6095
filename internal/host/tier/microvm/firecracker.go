package microvm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/berm-sandbox/berm/internal/base/binaries"
	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/host/launcher"
	"github.com/berm-sandbox/berm/internal/host/snapshot"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/proto/jailspec"
)

// firecracker carries the stream on vsock, which on the host's side is a Unix socket of its own.
type firecracker struct{}

const vsockSocket, apiSocket = launcher.MonitorDir + "/vsock", launcher.MonitorDir + "/api"

func (firecracker) String() string            { return "Firecracker" }
func (firecracker) program() binaries.Program { return binaries.Firecracker }
func (firecracker) driver() string            { return image.VsockDriver }

type object = map[string]any

func (firecracker) describe(e engine, l *launch) (err error) {
	c, m := l.Monitor, l.machine
	var memoryErr error
	l.state, l.paths[0], err = l.shareUnnamed()
	l.ram, l.paths[1], memoryErr = l.shareUnnamed()
	if err != nil {
		return err
	}
	if err := memoryErr; err != nil {
		return err
	}
	if err := e.addProgram(c); err != nil {
		return err
	}
	if c.Command = append(c.Command, "--api-sock", apiSocket, "--level", "Error"); l.from != nil {
		l.show(l.from.Path(savedState), "/state")
		l.savedMemory, err = l.shareSaved()
		return err
	}
	drives, links := []object{}, []object{}
	for i, d := range m.disks {
		drives = append(drives, object{"drive_id": fmt.Sprint("d", i), "path_on_host": d.path, "is_root_device": false, "is_read_only": !d.writable})
	}
	if m.linked {
		links = append(links, object{"iface_id": "link", "host_dev_name": jailspec.MonitorTap, "guest_mac": mac()})
	}
	config, err := json.Marshal(object{
		"machine-config": object{"vcpu_count": m.cpus, "mem_size_mib": int64(m.memory / policy.MiB)},
		"boot-source":    object{"kernel_image_path": m.kernel, "initrd_path": m.initramfs, "boot_args": m.arguments},
		"vsock":          object{"guest_cid": 3, "uds_path": vsockSocket},
		"drives":         drives, "network-interfaces": links,
	})
	c.Written = map[string]string{"/config.json": string(config)}
	c.Command = append(c.Command, "--config-file", "/config.json")
	return err
}

func (firecracker) restore(ctx context.Context, v *vm, l *launch) error {
	return v.request(ctx, "PUT /snapshot/load", object{"snapshot_path": "/state", "resume_vm": true,
		"mem_backend": object{"backend_type": "File", "backend_path": l.savedMemory}})
}

// save ends the guest's vsock connections, so the stream gets a new one.
func (firecracker) save(ctx context.Context, v *vm, w *snapshot.Writer, saveDisks func() error) error {
	defer v.stream.replace(v.dialVsock)()
	err := v.request(ctx, "PATCH /vm", object{"state": "Paused"})
	if err == nil {
		err = v.request(ctx, "PUT /snapshot/create", object{"snapshot_path": v.paths[0], "mem_file_path": v.paths[1]})
	}
	if err == nil {
		err = w.Copy(savedState, v.state)
		if err == nil {
			err = w.Copy(savedMemory, v.ram)
		}
		if err == nil {
			err = saveDisks()
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	return errors.Join(err, v.ram.Truncate(0), v.request(ctx, "PATCH /vm", object{"state": "Resumed"}))
}

// request makes one of Firecracker's API, all of whose successes are empty.
func (v *vm) request(ctx context.Context, what string, body object) error {
	socket, err := v.Dial(apiSocket)
	for ; err != nil; socket, err = v.Dial(apiSocket) { // it may only just have started
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-v.ended:
			return err
		case <-time.After(time.Millisecond):
		}
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	text, _ := json.Marshal(body) // it is made of strings
	_, err = fmt.Fprintf(socket, "%s HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s", what, len(text), text)
	reply := make([]byte, 4096)
	n, readErr := io.ReadAtLeast(socket, reply, len("HTTP/1.1 204"))
	if err = cmp.Or(err, readErr); err != nil {
		return fmt.Errorf("asking Firecracker to %s: %w", what, cmp.Or(context.Cause(ctx), err))
	} else if head, said, _ := strings.Cut(string(reply[:n]), "\r\n\r\n"); !strings.HasPrefix(head, "HTTP/1.1 204") {
		return fmt.Errorf("asking Firecracker to %s: %.500s", what, termsafe.Line(said))
	}
	return nil
}

// dialVsock tries until the guest listens, or the VM has ended.
func (v *vm) dialVsock() (io.ReadWriteCloser, error) {
	for began := time.Now(); ; {
		if f, err := v.Dial(vsockSocket); err == nil {
			if v.accepted(f) {
				return f, nil
			}
			f.Close()
		}
		select {
		case <-v.stream.closed:
			return nil, os.ErrClosed
		case <-v.ended:
			return nil, os.ErrClosed
		case <-time.After(time.Millisecond + time.Since(began)/100):
		}
	}
}

// accepted asks Firecracker for the guest's port. It hangs up if nothing listens there.
func (v *vm) accepted(f *os.File) bool {
	// A request that comes before the guest has a driver may never be answered.
	if f.SetDeadline(time.Now().Add(2*time.Second)) != nil {
		return false
	}
	_, err := fmt.Fprintln(f, "CONNECT", jailspec.VMPort)
	var answer string
	for b := make([]byte, 1); err == nil && len(answer) < 32 && !strings.HasSuffix(answer, "\n"); answer += string(b) {
		_, err = f.Read(b)
	}
	return err == nil && strings.HasPrefix(answer, "OK ") && f.SetDeadline(time.Time{}) == nil
}
