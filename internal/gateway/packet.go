package gateway

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/berm-sandbox/berm/internal/proto/gatewayrpc"
	"github.com/berm-sandbox/berm/internal/proto/netaddr"
)

// A packet is an IP packet from the sandbox.
type packet struct {
	network        tcpip.NetworkProtocolNumber
	from, to       netip.Addr
	protocol       tcpip.TransportProtocolNumber
	whole, payload []byte
	fragment       bool
}

// parseFrame returns false for what is not IP from the sandbox's own address.
func parseFrame(frame []byte) (p packet, ok bool) {
	if len(frame) < header.EthernetMinimumSize {
		return p, false
	}
	p.network, p.whole = header.Ethernet(frame).Type(), frame[header.EthernetMinimumSize:]
	var ip header.Network
	if v4 := header.IPv4(p.whole); p.network == header.IPv4ProtocolNumber && v4.IsValid(len(v4)) {
		ip, p.fragment = v4, v4.More() || v4.FragmentOffset() != 0
	} else if v6 := header.IPv6(p.whole); p.network == header.IPv6ProtocolNumber && v6.IsValid(len(v6)) {
		ip = v6
	} else {
		return p, false
	}
	p.from, p.to, p.protocol, p.payload = addrOf(ip.SourceAddress()), addrOf(ip.DestinationAddress()), ip.TransportProtocol(), ip.Payload()
	return p, p.from == netip.AddrFrom4(netaddr.Sandbox4) || p.from == netip.AddrFrom16(netaddr.Sandbox6)
}

func (l *tapLink) handle(frame []byte) {
	p, ok := parseFrame(frame)
	if !ok {
		l.g.berm.refuse(gatewayrpc.Refused{Kind: "connection", Reason: "the frame is not IP from the sandbox's own address"})
		return
	}
	at := netip.AddrPortFrom(p.to, 0)
	switch {
	case p.fragment:
		l.g.refuseAt(at, "ip", "fragments are never passed on")
	case p.protocol == header.TCPProtocolNumber:
		l.inject(p.network, p.whole)
	case p.protocol == header.UDPProtocolNumber && len(p.payload) >= header.UDPMinimumSize:
		udp := header.UDP(p.payload)
		at = netip.AddrPortFrom(p.to, udp.DestinationPort())
		if at.Port() != 53 {
			l.g.refuseAt(at, "udp", "UDP is never passed on")
			l.reject(p)
		} else if answer := l.g.answerDNS(udp.Payload()); answer != nil {
			reply := append(make(header.UDP, header.UDPMinimumSize), answer...)
			reply.Encode(&header.UDPFields{SrcPort: 53, DstPort: udp.SourcePort(), Length: uint16(len(reply))})
			l.send(p.to, p.from, p.protocol, reply, 6)
		}
	case p.protocol == header.ICMPv4ProtocolNumber || p.protocol == header.ICMPv6ProtocolNumber:
		// Any other kind is the sandbox's kernel complaining, and not an attempt.
		if len(p.payload) > 0 && (p.payload[0] == byte(header.ICMPv4Echo) || p.payload[0] == byte(header.ICMPv6EchoRequest)) {
			l.g.refuseAt(at, "icmp", "ICMP is never passed on")
			l.reject(p)
		}
	default:
		l.g.refuseAt(at, "ip", fmt.Sprintf("IP protocol %d is never passed on", p.protocol))
	}
}

// refuseAt records a refusal of what was sent to an address.
func (g *gateway) refuseAt(to netip.AddrPort, protocol, reason string) {
	g.berm.refuse(gatewayrpc.Refused{Kind: "connection", Protocol: protocol, Host: g.names.host(to.Addr()), Port: int(to.Port()), Reason: reason})
}

// reject answers "port unreachable", on which a QUIC client falls back at once.
func (l *tapLink) reject(p packet) {
	protocol, message := header.ICMPv4ProtocolNumber, []byte{byte(header.ICMPv4DstUnreachable), byte(header.ICMPv4PortUnreachable), 7: 0}
	if p.to.Is6() {
		protocol, message[0], message[1] = header.ICMPv6ProtocolNumber, byte(header.ICMPv6DstUnreachable), byte(header.ICMPv6PortUnreachable)
	}
	l.send(p.to, p.from, protocol, append(message, p.whole[:min(len(p.whole), 512)]...), 2)
}

// resetStaleConnection sends a SYN on a connection that a dead gateway left open. The sandbox
// answers with an ACK, and the stack resets that, so a reader doesn't wait for ever.
func (l *tapLink) resetStaleConnection(f gatewayrpc.Flow) {
	syn := make(header.TCP, header.TCPMinimumSize)
	syn.Encode(&header.TCPFields{SrcPort: f.To.Port(), DstPort: f.From.Port(), DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagSyn})
	l.send(f.To.Addr(), f.From.Addr(), header.TCPProtocolNumber, syn, header.TCPChecksumOffset)
}

// send wraps a message in an IP header, and writes its checksum at the offset sumAt.
func (l *tapLink) send(from, to netip.Addr, protocol tcpip.TransportProtocolNumber, message []byte, sumAt int) {
	src, dst := tcpip.AddrFromSlice(from.AsSlice()), tcpip.AddrFromSlice(to.AsSlice())
	var sum uint16
	if protocol != header.ICMPv4ProtocolNumber {
		sum = header.PseudoHeaderChecksum(protocol, src, dst, uint16(len(message)))
	}
	if sum = ^checksum.Checksum(message, sum); sum == 0 {
		sum = 0xffff // the same number, where UDP takes zero for no checksum
	}
	binary.BigEndian.PutUint16(message[sumAt:], sum)
	if to.Is6() {
		ip := make(header.IPv6, header.IPv6MinimumSize)
		ip.Encode(&header.IPv6Fields{PayloadLength: uint16(len(message)), TransportProtocol: protocol, HopLimit: 64, SrcAddr: src, DstAddr: dst})
		l.write(header.IPv6ProtocolNumber, ip, message)
		return
	}
	ip := make(header.IPv4, header.IPv4MinimumSize)
	ip.Encode(&header.IPv4Fields{TotalLength: uint16(len(ip) + len(message)), Protocol: uint8(protocol), TTL: 64, SrcAddr: src, DstAddr: dst})
	ip.SetChecksum(^ip.CalculateChecksum())
	l.write(header.IPv4ProtocolNumber, ip, message)
}
