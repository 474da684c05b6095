package microvm

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/berm-sandbox/berm/internal/cell"
	"github.com/berm-sandbox/berm/internal/companion"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/jail"
	"github.com/berm-sandbox/berm/internal/policy"
)

// firecracker carries the stream on vsock, which on the host's side is a Unix socket of its own.
type firecracker struct{}

const vsockSocket = "vsock"

func (firecracker) String() string             { return "Firecracker" }
func (firecracker) program() companion.Program { return companion.Firecracker }
func (firecracker) driver() string             { return image.VsockDriver }

type object = map[string]any

func (firecracker) describe(c *cell.Monitor, e engine, m machine) error {
	if err := e.addProgram(c); err != nil {
		return err
	}
	drives, links := []object{}, []object{}
	for i, d := range m.disks {
		drives = append(drives, object{"drive_id": fmt.Sprint("d", i), "path_on_host": d.path, "is_root_device": false, "is_read_only": !d.writable})
	}
	if m.linked {
		links = append(links, object{"iface_id": "link", "host_dev_name": jail.MonitorTap, "guest_mac": mac()})
	}
	config, err := json.Marshal(object{
		"machine-config": object{"vcpu_count": m.cpus, "mem_size_mib": int64(m.memory / policy.MiB)},
		"boot-source":    object{"kernel_image_path": m.kernel, "initrd_path": m.initramfs, "boot_args": m.arguments},
		"vsock":          object{"guest_cid": 3, "uds_path": cell.MonitorDir + "/" + vsockSocket},
		"drives":         drives, "network-interfaces": links,
	})
	c.Written = map[string]string{"/config.json": string(config)}
	c.Command = append(c.Command, "--no-api", "--config-file", "/config.json", "--level", "Error")
	return err
}

// dialVsock tries until the guest listens, or the VM has ended.
func (v *vm) dialVsock() (*os.File, error) {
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
	_, err := fmt.Fprintln(f, "CONNECT", jail.VMPort)
	var answer string
	for b := make([]byte, 1); err == nil && len(answer) < 32 && !strings.HasSuffix(answer, "\n"); answer += string(b) {
		_, err = f.Read(b)
	}
	return err == nil && strings.HasPrefix(answer, "OK ") && f.SetDeadline(time.Time{}) == nil
}
