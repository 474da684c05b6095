package microvm

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/base/binaries"
	"github.com/berm-sandbox/berm/internal/host/launcher"
	"github.com/berm-sandbox/berm/internal/host/tier"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/proto/jailspec"
	"github.com/berm-sandbox/berm/internal/proto/netaddr"
)

// qemu runs its microvm machine. The stream is a serial port, on the jail's own socket.
type qemu struct{}

func (qemu) String() string            { return "QEMU" }
func (qemu) program() binaries.Program { return binaries.QEMU }
func (qemu) driver() string            { return image.SerialDriver }

func (q qemu) describe(e engine, l *launch) error {
	c, m := l.Monitor, l.machine
	if err := e.addProgram(c); err != nil {
		return err
	}
	if err := q.addMemory(l); err != nil {
		return err
	}
	if err := q.addControl(l); err != nil {
		return err
	}
	accel, cpu := "kvm", "host"
	if e.emulated {
		// With newer instructions the guest runs slower, and with older ones NumPy doesn't.
		accel, cpu = fmt.Sprint("tcg,tb-size=", translated), "Westmere,+rdrand"
		q.addPart(c, e, "accel-tcg-x86_64.so", "lib/x86_64-linux-gnu/qemu", "lib64/qemu", "lib/qemu") // or else it is built in
	}
	for _, name := range []string{"qboot.rom", "pvh.bin", "linuxboot_dma.bin", "kvmvapic.bin"} {
		if !q.addPart(c, e, name, "share/qemu", "share/qemu-kvm") && name != "kvmvapic.bin" {
			return fmt.Errorf("%s was not found in share/qemu, beside QEMU's own folder", name)
		}
	}
	c.Env = append(c.Env, "QEMU_MODULE_DIR=/qemu")
	c.Command = append(c.Command, "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-L", "/qemu", "-bios", "qboot.rom",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny",
		"-M", "microvm,acpi=on,pic=off,pit=off,rtc=on,ioapic2=off,x-option-roms=on,dump-guest-core=off,mem-merge=off,memory-backend=ram", "-global", "virtio-mmio.force-legacy=false",
		"-accel", accel, "-cpu", cpu, "-smp", strconv.Itoa(m.cpus), "-m", fmt.Sprint(int64(m.memory/policy.MiB), "M"),
		"-serial", "stdio",
		"-chardev", fmt.Sprint("socket,id=stream,fd=", jailspec.MonitorStream), "-device", "virtio-serial-device,max_ports=2", "-device", "virtserialport,chardev=stream")
	if l.from != nil {
		c.Command = append(c.Command, "-incoming", "defer")
	} else {
		c.Command = append(c.Command, "-kernel", m.kernel, "-initrd", m.initramfs, "-append", m.arguments)
	}
	for i, d := range m.disks {
		readOnly := "on"
		if d.writable {
			readOnly = "off"
		}
		c.Command = append(c.Command, "-device", fmt.Sprintf("virtio-blk-device,drive=d%d,num-queues=1", i),
			"-drive", fmt.Sprintf("id=d%d,if=none,format=raw,cache=unsafe,werror=report,file.locking=off,file.drop-cache=off,read-only=%s,file=%s", i, readOnly, d.path))
	}
	if m.linked {
		c.Command = append(c.Command, "-netdev", "tap,id=link,script=no,downscript=no,ifname="+jailspec.MonitorTap,
			"-device", "virtio-net-device,netdev=link,mac="+mac())
	}
	return nil
}

// addMemory leaves it anonymous where it can, as only then does a host give it huge pages.
func (qemu) addMemory(l *launch) (err error) {
	backend, path := "memory-backend-ram", ""
	if l.from != nil && l.from.Has(savedMemory) {
		path, err = l.shareSaved()
		backend = "memory-backend-file,share=off,mem-path=" + path
	} else if l.from == nil && l.savable {
		if l.ram, err = inMemory("ram", int64(l.memory)); err == nil {
			path, err = l.share(l.ram, 0o666)
		}
		backend = "memory-backend-file,share=on,mem-path=" + path
	}
	l.Command = append(l.Command, "-object", fmt.Sprintf("%s,id=ram,size=%d", backend, int64(l.memory)))
	return err
}

func (qemu) addControl(l *launch) error {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	l.control = os.NewFile(uintptr(ends[0]), "qmp")
	l.Command = append(l.Command, "-chardev", "socket,id=control,fd="+l.give(os.NewFile(uintptr(ends[1]), "qmp")), "-mon", "chardev=control,mode=control")
	return nil
}

// addPart looks for one of QEMU's files in folders beside its own.
func (qemu) addPart(c *launcher.Monitor, e engine, name string, dirs ...string) bool {
	program, _ := filepath.EvalSymlinks(e.path) // it has just been read
	for _, dir := range dirs {
		file := filepath.Join(program, "../..", dir, name)
		if _, err := os.Stat(file); err == nil {
			c.Programs = append(c.Programs, tier.InternalMount(file, "/qemu/"+name))
			return true
		}
	}
	return false
}

func mac() string { return strings.ReplaceAll(fmt.Sprintf("% x", netaddr.SandboxMAC), " ", ":") }
