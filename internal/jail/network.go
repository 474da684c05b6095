package jail

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/berm-sandbox/berm/internal/link"
)

// TapDevice is what a jail with a link must be able to open.
const TapDevice = "/dev/net/tun"

// The devices' numbers, in a new namespace.
const loopbackIndex, tapIndex = 1, 1000

// network brings up loopback and, if the spec has a link, a tap whose other end goes to the host.
func (j *jail) network() error {
	batch := [][]byte{deviceUp(loopbackIndex)}
	if j.Link != 0 {
		if err := sendTap(j.fd(j.Link)); err != nil {
			return fmt.Errorf("making a tap: %w", err)
		}
		// With no link-local address, the kernel has nothing to announce.
		const noAddresses = 1
		quiet := attribute(unix.IFLA_AF_SPEC, attribute(unix.AF_INET6, attribute(unix.IFLA_INET6_ADDR_GEN_MODE, []byte{noAddresses})))
		_, err := unix.Socket(unix.AF_INET6, 0, 0) // no such type exists, but the family is checked first
		hasIPv6 := !errors.Is(err, unix.EAFNOSUPPORT)
		if hasIPv6 {
			batch = append(batch, message(unix.RTM_SETLINK, 0, unix.IfInfomsg{Index: tapIndex}, quiet))
		}
		batch = append(batch, deviceUp(tapIndex, attribute(unix.IFLA_ADDRESS, link.SandboxMAC[:]), attribute(unix.IFLA_MTU, number(link.MTU))))
		batch = append(batch, addressing(unix.AF_INET, link.Sandbox4[:], link.Gateway4[:], link.Bits4)...)
		if hasIPv6 {
			batch = append(batch, addressing(unix.AF_INET6, link.Sandbox6[:], link.Gateway6[:], link.Bits6)...)
		}
	}
	return configure(batch)
}

func sendTap(socket int) error {
	tap, err := unix.Open(TapDevice, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(tap)
	request, err := unix.NewIfreq(link.Device)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	// Only frames for the gateway get through, so the kernel's own multicasts don't start one.
	filter := struct {
		flags, count uint16
		only         [6]byte
	}{count: 1, only: link.GatewayMAC}
	if err := errors.Join(unix.IoctlSetPointerInt(tap, unix.TUNSETIFINDEX, tapIndex), unix.IoctlIfreq(tap, unix.TUNSETIFF, request)); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(tap), unix.TUNSETTXFILTER, uintptr(unsafe.Pointer(&filter))); errno != 0 {
		return errno
	}
	// It then goes with its namespace, in the background. Closing it would wait some 30 ms.
	if err := unix.IoctlSetInt(tap, unix.TUNSETPERSIST, 1); err != nil {
		return err
	}
	return unix.Sendmsg(socket, []byte{0}, unix.UnixRights(tap), nil, unix.MSG_NOSIGNAL)
}

func deviceUp(index int32, attributes ...[]byte) []byte {
	return message(unix.RTM_SETLINK, 0, unix.IfInfomsg{Index: index, Flags: unix.IFF_UP, Change: unix.IFF_UP}, attributes...)
}

// addressing gives the tap an address, and sends everything to the gateway.
func addressing(family uint8, own, gateway []byte, bits uint8) [][]byte {
	const create = unix.NLM_F_CREATE
	return [][]byte{
		message(unix.RTM_NEWADDR, create, unix.IfAddrmsg{Family: family, Prefixlen: bits, Flags: unix.IFA_F_NODAD, Index: tapIndex}, attribute(unix.IFA_LOCAL, own)),
		message(unix.RTM_NEWNEIGH, create, unix.NdMsg{Family: family, Ifindex: tapIndex, State: unix.NUD_PERMANENT},
			attribute(unix.NDA_DST, gateway), attribute(unix.NDA_LLADDR, link.GatewayMAC[:])),
		message(unix.RTM_NEWROUTE, create, unix.RtMsg{Family: family, Table: unix.RT_TABLE_MAIN, Protocol: unix.RTPROT_BOOT, Type: unix.RTN_UNICAST},
			attribute(unix.RTA_GATEWAY, gateway), attribute(unix.RTA_OIF, number(tapIndex))),
	}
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
