package setup

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/proto/jailspec"
	"github.com/berm-sandbox/berm/internal/proto/netaddr"
)

// The devices' numbers, in a new namespace.
const loopbackIndex, tapIndex, monitorIndex, bridgeIndex = 1, 1000, 1001, 1002

// network brings up loopback and, if the spec has a link, a tap whose other end goes to the host.
func (j *jail) network() error {
	if len(j.Monitor.Command) > 0 {
		return j.bridge()
	}
	batch := [][]byte{deviceUp(loopbackIndex)}
	if j.Link != 0 {
		if err := sendTap(j.fd(j.Link)); err != nil {
			return fmt.Errorf("making a tap: %w", err)
		}
		batch = append(batch, linkUp(tapIndex)...)
	}
	return configure(batch)
}

// bridge joins a tap for the monitor to the gateway's. Nothing in the namespace has an
// address, and the kernel completes the checksums that the guest leaves to its device.
func (j *jail) bridge() error {
	if j.Link == 0 {
		return nil
	}
	tap, err := makeTap(jailspec.MonitorTap, monitorIndex)
	defer unix.Close(tap)
	// Some kernels let nobody without a capability attach to a tap that has no owner.
	if err == nil {
		err = unix.IoctlSetInt(tap, unix.TUNSETOWNER, 0)
	}
	if err == nil {
		err = sendTap(j.fd(j.Link))
	}
	if err != nil {
		return fmt.Errorf("making a tap: %w", err)
	}
	noSnooping := attribute(unix.IFLA_INFO_DATA, attribute(unix.IFLA_BR_MCAST_SNOOPING, []byte{0}))
	batch := [][]byte{message(unix.RTM_NEWLINK, unix.NLM_F_CREATE, unix.IfInfomsg{Index: bridgeIndex},
		attribute(unix.IFLA_LINKINFO, slices.Concat(attribute(unix.IFLA_INFO_KIND, []byte("bridge")), noSnooping)))}
	for _, index := range []int32{tapIndex, monitorIndex} {
		batch = append(append(batch, disableLinkLocal(index)...), deviceUp(index, attribute(unix.IFLA_MTU, number(netaddr.MTU)), attribute(unix.IFLA_MASTER, number(bridgeIndex))))
		// The bridge would keep each address that the guest made up, in memory that no limit counts.
		batch = append(batch, message(unix.RTM_SETLINK, 0, unix.IfInfomsg{Family: unix.AF_BRIDGE, Index: index},
			attribute(unix.IFLA_PROTINFO|unix.NLA_F_NESTED, attribute(unix.IFLA_BRPORT_LEARNING, []byte{0}))))
	}
	if err := configure(append(append(batch, disableLinkLocal(bridgeIndex)...), deviceUp(bridgeIndex))); err != nil {
		return fmt.Errorf("making a bridge: %w", err)
	}
	return nil
}

var hasIPv6 = sync.OnceValue(func() bool {
	_, err := unix.Socket(unix.AF_INET6, 0, 0) // no such type exists, but the family is checked first
	return !errors.Is(err, unix.EAFNOSUPPORT)
})

// disableLinkLocal leaves a device no link-local address, and so the kernel nothing to announce.
func disableLinkLocal(index int32) [][]byte {
	const noAddresses = 1
	if !hasIPv6() {
		return nil
	}
	return [][]byte{message(unix.RTM_SETLINK, 0, unix.IfInfomsg{Index: index},
		attribute(unix.IFLA_AF_SPEC, attribute(unix.AF_INET6, attribute(unix.IFLA_INET6_ADDR_GEN_MODE, []byte{noAddresses}))))}
}

// linkUp makes a device the sandbox's end of the link.
func linkUp(index int32) [][]byte {
	batch := append(disableLinkLocal(index), deviceUp(index, attribute(unix.IFLA_ADDRESS, netaddr.SandboxMAC[:]), attribute(unix.IFLA_MTU, number(netaddr.MTU))))
	return append(batch, addresses(index, true)...)
}

func addresses(index int32, ethernet bool) [][]byte {
	batch := addressing(index, ethernet, unix.AF_INET, netaddr.Sandbox4[:], netaddr.Gateway4[:], netaddr.Bits4)
	if hasIPv6() {
		batch = append(batch, addressing(index, ethernet, unix.AF_INET6, netaddr.Sandbox6[:], netaddr.Gateway6[:], netaddr.Bits6)...)
	}
	return batch
}

// sandboxDevice finds the device where its number couldn't be chosen.
func sandboxDevice() (int32, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	defer unix.Close(fd)
	request, _ := unix.NewIfreq(netaddr.Device) // the name is short enough
	if err == nil {
		err = unix.IoctlIfreq(fd, unix.SIOCGIFINDEX, request)
	}
	return int32(request.Uint32()), err
}

// makeTap returns a descriptor, which the caller closes even after an error.
func makeTap(name string, index int) (int, error) {
	tap, err := unix.Open(jailspec.TapDevice, unix.O_RDWR|unix.O_CLOEXEC, 0)
	request, _ := unix.NewIfreq(name) // it is short enough
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	// A persistent one goes with its namespace, in the background. Closing another would wait some 30 ms.
	if err != nil {
		return tap, err
	}
	if err := unix.IoctlSetPointerInt(tap, unix.TUNSETIFINDEX, index); err != nil {
		return tap, err
	}
	if err := unix.IoctlIfreq(tap, unix.TUNSETIFF, request); err != nil {
		return tap, err
	}
	return tap, unix.IoctlSetInt(tap, unix.TUNSETPERSIST, 1)
}

func sendTap(socket int) error {
	tap, err := makeTap(netaddr.Device, tapIndex)
	defer unix.Close(tap)
	if err != nil {
		return err
	}
	// Only frames for the gateway get through, so the kernel's own multicasts don't start one.
	filter := struct {
		flags, count uint16
		only         [6]byte
	}{count: 1, only: netaddr.GatewayMAC}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(tap), unix.TUNSETTXFILTER, uintptr(unsafe.Pointer(&filter))); errno != 0 {
		return errno
	}
	return unix.Sendmsg(socket, []byte{0}, unix.UnixRights(tap), nil, unix.MSG_NOSIGNAL)
}

func deviceUp(index int32, attributes ...[]byte) []byte {
	return message(unix.RTM_SETLINK, 0, unix.IfInfomsg{Index: index, Flags: unix.IFF_UP, Change: unix.IFF_UP}, attributes...)
}

// addressing gives a device an address, and sends everything to the gateway.
func addressing(index int32, ethernet bool, family uint8, own, gateway []byte, bits uint8) [][]byte {
	const create = unix.NLM_F_CREATE
	batch := [][]byte{message(unix.RTM_NEWADDR, create, unix.IfAddrmsg{Family: family, Prefixlen: bits, Flags: unix.IFA_F_NODAD, Index: uint32(index)}, attribute(unix.IFA_LOCAL, own))}
	if ethernet {
		batch = append(batch, message(unix.RTM_NEWNEIGH, create, unix.NdMsg{Family: family, Ifindex: index, State: unix.NUD_PERMANENT},
			attribute(unix.NDA_DST, gateway), attribute(unix.NDA_LLADDR, netaddr.GatewayMAC[:])))
	}
	return append(batch, message(unix.RTM_NEWROUTE, create, unix.RtMsg{Family: family, Table: unix.RT_TABLE_MAIN, Protocol: unix.RTPROT_BOOT, Type: unix.RTN_UNICAST},
		attribute(unix.RTA_GATEWAY, gateway), attribute(unix.RTA_OIF, number(uint32(index)))))
}

func bytesOf[T any](v T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(&v)), unsafe.Sizeof(v)) }

func number(n uint32) []byte { return bytesOf(n) }

func attribute(kind uint16, value []byte) []byte {
	return slices.Concat(bytesOf(unix.RtAttr{Len: uint16(unix.SizeofRtAttr + len(value)), Type: kind}), value, make([]byte, -len(value)&3))
}

func message[T any](kind, flags uint16, head T, attributes ...[]byte) []byte {
	body := append(bytesOf(head), slices.Concat(attributes...)...)
	return append(bytesOf(unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + len(body)), Type: kind, Flags: unix.NLM_F_REQUEST | flags}), body...)
}

// configure sends requests to the kernel, which has acted on them by the time that the
// write returns, and answers only those that failed.
func configure(batch [][]byte) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, slices.Concat(batch...)); err != nil {
		return err
	}
	var answer [unix.SizeofNlMsghdr + unix.SizeofNlMsgerr + 1]byte // the last is the request's family
	for {
		if _, err := unix.Read(fd, answer[:]); errors.Is(err, unix.EAGAIN) {
			return nil
		} else if err != nil {
			return err
		}
		if answer[len(answer)-1] != unix.AF_INET6 { // a host may have turned that off
			return syscall.Errno(-int32(binary.NativeEndian.Uint32(answer[unix.SizeofNlMsghdr:])))
		}
	}
}
