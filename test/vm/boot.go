package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"
)

const (
	qemu = "qemu-system-x86_64"

	// bootLimit reports a stuck boot early, however long the tests may take.
	bootLimit = 3 * time.Minute

	// With panic=-1 and QEMU's -no-reboot, a panic or an oops ends the VM. The
	// rest saves time, or stops a busy host from failing the kernel's timer checks.
	kernelArgs = "console=ttyS0 quiet panic=-1 oops=panic " +
		"nokaslr no5lvl init_on_alloc=0 mitigations=off cryptomgr.notests no_timer_check tsc=reliable " +
		"systemd.unit=rig.service systemd.show_status=error"
)

var errTimeout = errors.New("timed out")

// boot runs the job in a fresh VM and returns the first failing exit status.
func boot(ctx context.Context, image string, j job) (status int, err error) {
	start := time.Now()
	marker := rand.Text()
	disk, err := jobDisk(j, marker)
	if err != nil {
		return 0, fmt.Errorf("packing the job: %w", err)
	}
	defer disk.Close()
	port, portWriter, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer port.Close()

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stuck := time.AfterFunc(bootLimit, func() { cancel(fmt.Errorf("the VM didn't boot in %v", bootLimit)) })
	defer stuck.Stop()

	var console bytes.Buffer
	vm := child(ctx, qemu, qemuArgs(j)...)
	vm.Dir = image
	vm.Stdout, vm.Stderr = &console, &console
	vm.ExtraFiles = []*os.File{disk, portWriter}
	err = vm.Start()
	portWriter.Close()
	if err != nil {
		return 0, err
	}

	status, err = follow(newEventReader(port, marker, os.Stdout), len(j.accounts), func() {
		stuck.Stop()
		log.Printf("booted in %v", since(start))
	})
	cause := context.Cause(ctx)
	// The disk is a throwaway, so there is nothing to shut down cleanly.
	cancel(nil)
	_ = vm.Wait()
	if err != nil {
		return 0, fmt.Errorf("%w. The console's last lines:\n%s", cmp.Or(cause, err), tail(console.Bytes()))
	}
	return status, nil
}

// follow reads events until that many runs have each given an exit status.
func follow(events *eventReader, runs int, booted func()) (status int, err error) {
	var account string
	var start time.Time
	for runs > 0 {
		event, err := events.next()
		if errors.Is(err, io.EOF) {
			return 0, errors.New("the VM stopped without a result")
		} else if err != nil {
			return 0, err
		}
		switch name, value, _ := strings.Cut(event, " "); name {
		case "booted":
			booted()
		case "start":
			account, start = value, time.Now()
			log.Printf("running as %s", account)
		case "exit":
			code, err := strconv.Atoi(value)
			if err != nil {
				return 0, fmt.Errorf("garbled event %q", event)
			}
			log.Printf("as %s: exit status %d after %v", account, code, since(start))
			status = cmp.Or(status, code)
			runs--
		default:
			return 0, fmt.Errorf("garbled event %q", event)
		}
	}
	return status, nil
}

// jobDisk packs the job in a file with no name, which a killed rig can't leave behind.
func jobDisk(j job, marker string) (*os.File, error) {
	f, err := os.CreateTemp("", "berm-vm-job-")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Remove(f.Name()), j.pack(f, marker)); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// qemuArgs expects the image's folder as the working directory, the job's disk
// as descriptor 3 and the output pipe as descriptor 4.
func qemuArgs(j job) []string {
	nic := "none"
	if j.forward != 0 {
		nic = fmt.Sprintf("user,model=virtio-net-pci,ipv6=off,hostfwd=tcp:127.0.0.1:%d-10.0.2.15:%[1]d", j.forward)
	}
	args := []string{
		"-M", "q35,sata=off,smbus=off", "-accel", "tcg", "-cpu", "max",
		"-smp", strconv.Itoa(min(runtime.NumCPU(), 4)), "-m", "4G",
		"-nodefaults", "-no-user-config", "-nic", nic, "-display", "none", "-no-reboot",
		"-kernel", "kernel", "-initrd", "initrd", "-append", kernelArgs,
		"-serial", "stdio",
		"-drive", "if=virtio,format=raw,file=root.ext4,snapshot=on",
		"-drive", "if=virtio,format=raw,file=/dev/fd/3,readonly=on",
		"-chardev", "file,id=output,path=/dev/fd/4",
		"-device", "virtio-serial-pci,max_ports=2",
		"-device", "virtserialport,chardev=output",
	}
	if j.disk != "" {
		args = append(args, "-drive", "if=virtio,format=raw,snapshot=on,file="+strings.ReplaceAll(j.disk, ",", ",,"))
	}
	return args
}
