package microvm

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/berm-sandbox/berm/internal/cell"
	"github.com/berm-sandbox/berm/internal/companion"
	"github.com/berm-sandbox/berm/internal/image"
	"github.com/berm-sandbox/berm/internal/jail"
	"github.com/berm-sandbox/berm/internal/link"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/tier"
)

// qemu runs its microvm machine. The stream is a serial port, on the cell's own socket.
type qemu struct{}

func (qemu) String() string             { return "QEMU" }
func (qemu) program() companion.Program { return companion.QEMU }
func (qemu) driver() string             { return image.SerialDriver }

func (q qemu) describe(c *cell.Monitor, e engine, m machine) error {
	if err := e.addProgram(c); err != nil {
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
		"-M", "microvm,acpi=on,pic=off,pit=off,rtc=on,ioapic2=off,x-option-roms=on,dump-guest-core=off,mem-merge=off", "-global", "virtio-mmio.force-legacy=false",
		"-accel", accel, "-cpu", cpu, "-smp", strconv.Itoa(m.cpus), "-m", fmt.Sprint(int64(m.memory/policy.MiB), "M"),
		"-kernel", m.kernel, "-initrd", m.initramfs, "-append", m.arguments, "-serial", "stdio",
		"-chardev", fmt.Sprint("socket,id=stream,fd=", jail.MonitorStream), "-device", "virtio-serial-device,max_ports=2", "-device", "virtserialport,chardev=stream")
	for i, d := range m.disks {
		c.Command = append(c.Command, "-device", fmt.Sprintf("virtio-blk-device,drive=d%d,num-queues=1", i),
			"-drive", fmt.Sprintf("id=d%d,if=none,format=raw,cache=unsafe,werror=report,file.locking=off,read-only=%s,file=%s", i, map[bool]string{true: "off", false: "on"}[d.writable], d.path))
	}
	if m.linked {
		c.Command = append(c.Command, "-netdev", "tap,id=link,script=no,downscript=no,ifname="+jail.MonitorTap,
			"-device", "virtio-net-device,netdev=link,mac="+mac())
	}
	return nil
}

// addPart looks for one of QEMU's files in folders beside its own.
func (qemu) addPart(c *cell.Monitor, e engine, name string, dirs ...string) bool {
	program, _ := filepath.EvalSymlinks(e.path) // it has just been read
	for _, dir := range dirs {
		file := filepath.Join(program, "../..", dir, name)
		if _, err := os.Stat(file); err == nil {
			c.Programs = append(c.Programs, tier.Own(file, "/qemu/"+name))
			return true
		}
	}
	return false
}

func mac() string { return strings.ReplaceAll(fmt.Sprintf("% x", link.SandboxMAC), " ", ":") }
