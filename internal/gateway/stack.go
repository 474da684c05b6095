package gateway

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"

	"github.com/berm-sandbox/berm/internal/proto/gatewayrpc"
	"github.com/berm-sandbox/berm/internal/proto/netaddr"
)

const (
	// tcpBuffer is the size of each of a connection's two buffers.
	tcpBuffer = 256 << 10
	// maxOpening is how many handshakes may be waiting for an answer.
	maxOpening = 1024
)

// A tapLink joins the sandbox's tap to netstack, which is given TCP and nothing else.
type tapLink struct {
	*channel.Endpoint
	g         *gateway
	tap       syscall.RawConn
	forwarder *tcp.Forwarder

	// handling is held from before a frame is read until it has been dealt with.
	handling sync.Mutex

	mu sync.Mutex
	// opening has the handshakes under way, and whether berm has been asked about each.
	opening map[stack.TransportEndpointID]bool
}

func newLink(g *gateway, tap *os.File) (*tapLink, error) {
	raw, err := tap.SyscallConn()
	if err != nil {
		return nil, err
	}
	l := &tapLink{Endpoint: channel.New(0, netaddr.MTU, ""), g: g, tap: raw, opening: map[stack.TransportEndpointID]bool{}}
	l.LinkEPCapabilities = stack.CapabilityRXChecksumOffload // there is no wire to damage a frame
	s := stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, ipv6.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol},
	})
	l.forwarder = tcp.NewForwarder(s, tcpBuffer, 2*maxOpening, g.serveFlow)
	s.SetTransportProtocolHandler(tcp.ProtocolNumber, l.open)
	s.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: 1}, {Destination: header.IPv6EmptySubnet, NIC: 1}})
	option := func(o tcpip.SettableTransportProtocolOption) tcpip.Error {
		return s.SetTransportProtocolOption(tcp.ProtocolNumber, o)
	}
	for _, err := range []tcpip.Error{
		option(new(tcpip.TCPSACKEnabled(true))),
		option(new(tcpip.TCPRecovery(0))), // RACK takes a busy CPU for loss
		option(&tcpip.TCPSendBufferSizeRangeOption{Min: tcpBuffer, Default: tcpBuffer, Max: tcpBuffer}),
		option(&tcpip.TCPReceiveBufferSizeRangeOption{Min: 2 * tcpBuffer, Default: 2 * tcpBuffer, Max: 2 * tcpBuffer}), // half is the window
		// A closed connection no longer counts against the limit, so it must not linger.
		option(new(tcpip.TCPTimeWaitTimeoutOption(0))),
		option(new(tcpip.TCPLingerTimeoutOption(5 * time.Second))),
		s.CreateNIC(1, l), s.SetPromiscuousMode(1, true), s.SetSpoofing(1, true),
	} {
		if err != nil {
			return nil, fmt.Errorf("making the network stack: %s", err)
		}
	}
	return l, nil
}

// serve reads frames until the tap fails. When the sandbox has gone, it just waits.
func (l *tapLink) serve() error {
	frame := make([]byte, netaddr.MTU+header.EthernetMinimumSize)
	var failure error
	err := l.tap.Read(func(fd uintptr) bool {
		for failure == nil || errors.Is(failure, unix.EINTR) {
			l.handling.Lock()
			var n int
			if n, failure = unix.Read(int(fd), frame); failure == nil {
				l.handle(frame[:n])
			}
			l.handling.Unlock()
		}
		if errors.Is(failure, unix.EAGAIN) {
			failure = nil
		}
		return failure != nil
	})
	if err != nil || errors.Is(failure, unix.EBADFD) { // the device went with its namespace
		select {}
	}
	return fmt.Errorf("reading the tap: %w", failure)
}

func (l *tapLink) inject(protocol tcpip.NetworkProtocolNumber, packet []byte) {
	p := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(packet)})
	l.InjectInbound(protocol, p)
	p.DecRef()
}

// WritePackets implements [stack.LinkEndpoint].
func (l *tapLink) WritePackets(list stack.PacketBufferList) (int, tcpip.Error) {
	for _, p := range list.AsSlice() {
		l.write(p.NetworkProtocolNumber, p.AsSlices()...)
	}
	return list.Len(), nil
}

// write sends one frame. One that fails is lost, as on any link.
func (l *tapLink) write(protocol tcpip.NetworkProtocolNumber, parts ...[]byte) {
	ethernet := make(header.Ethernet, header.EthernetMinimumSize)
	ethernet.Encode(&header.EthernetFields{SrcAddr: tcpip.LinkAddress(netaddr.GatewayMAC[:]), DstAddr: tcpip.LinkAddress(netaddr.SandboxMAC[:]), Type: protocol})
	_ = l.tap.Write(func(fd uintptr) bool {
		_, err := unix.Writev(int(fd), append([][]byte{ethernet}, parts...))
		return !errors.Is(err, unix.EAGAIN) // a tap is never full, and a pod's socket soon has room
	})
}

// open takes a segment that belongs to no connection. If it returns false, that is reset.
func (l *tapLink) open(id stack.TransportEndpointID, p *stack.PacketBuffer) bool {
	if flags := header.TCP(p.TransportHeader().Slice()).Flags(); flags&(header.TCPFlagSyn|header.TCPFlagAck) != header.TCPFlagSyn {
		return false
	}
	l.mu.Lock()
	_, again := l.opening[id]
	full := len(l.opening) >= maxOpening
	handled := again || !full && l.forwarder.HandlePacket(id, p)
	if handled && !again {
		l.opening[id] = false
	}
	l.mu.Unlock()
	if full && !again {
		l.g.refuseAt(flowOf(id).To, "tcp", fmt.Sprintf("%d connections are being opened already", maxOpening))
	}
	return handled
}

func (l *tapLink) asked(id stack.TransportEndpointID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.opening[id] = true
}

// complete ends a handshake, with a reset unless it has made a connection.
func (l *tapLink) complete(r *tcp.ForwarderRequest, reset bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.opening, r.ID())
	r.Complete(reset)
}

// drain waits until berm has been asked about each frame that the sandbox has sent.
// Under a flood it gives up.
func (l *tapLink) drain() {
	for deadline := time.Now().Add(time.Second); !l.idle() && time.Now().Before(deadline); {
		time.Sleep(200 * time.Microsecond)
	}
}

func (l *tapLink) idle() bool {
	l.handling.Lock()
	defer l.handling.Unlock()
	if gatewayrpc.Readable(l.tap) {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, asked := range l.opening {
		if !asked {
			return false
		}
	}
	return true
}

func flowOf(id stack.TransportEndpointID) gatewayrpc.Flow {
	return gatewayrpc.Flow{From: netip.AddrPortFrom(addrOf(id.RemoteAddress), id.RemotePort), To: netip.AddrPortFrom(addrOf(id.LocalAddress), id.LocalPort)}
}

func addrOf(a tcpip.Address) netip.Addr {
	addr, _ := netip.AddrFromSlice(a.AsSlice())
	return addr
}
