package gateway

import (
	"encoding/binary"
	"io"
	"net/netip"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/berm-sandbox/berm/internal/proto/gatewayrpc"
	"github.com/berm-sandbox/berm/internal/proto/netaddr"
)

// nameTable has berm's number for each allowed name, from which its address is made. So a connection's
// address says which name it is for, and no answer depends on a real resolver.
type nameTable struct{ byNumber sync.Map }

func (n *nameTable) address(name string, number uint16) [4]byte {
	n.byNumber.Store(number, name)
	a := netaddr.Names4
	binary.BigEndian.PutUint16(a[2:], number)
	return a
}

// host returns the name that a stands for, or else a itself.
func (n *nameTable) host(a netip.Addr) string {
	if b := a.AsSlice(); a.Is4() && [2]byte(b) == [2]byte(netaddr.Names4[:]) {
		if name, ok := n.byNumber.Load(binary.BigEndian.Uint16(b[2:])); ok {
			return name.(string)
		}
	}
	return a.String()
}

// canonical gives a host name one spelling. It changes only ASCII, as DNS does.
func canonical(name string) string {
	b := []byte(strings.TrimSuffix(name, "."))
	for i, c := range b {
		if 'A' <= c && c <= 'Z' {
			b[i] += 'a' - 'A'
		}
	}
	return string(b)
}

// answerDNS returns nil for what deserves no answer. It never forwards a query.
func (g *gateway) answerDNS(query []byte) []byte {
	var parser dnsmessage.Parser
	h, err := parser.Start(query)
	var q dnsmessage.Question
	if err == nil {
		q, err = parser.Question()
	}
	m := dnsmessage.Message{Header: dnsmessage.Header{ID: h.ID, Response: true, Authoritative: true, RecursionDesired: h.RecursionDesired, RecursionAvailable: true}}
	if err != nil || h.Response || h.OpCode != 0 || q.Class != dnsmessage.ClassINET {
		g.berm.refuse(gatewayrpc.Refused{Kind: "lookup", Reason: "it is not an ordinary DNS question"})
		m.RCode = dnsmessage.RCodeFormatError
	} else {
		m.Questions = []dnsmessage.Question{q}
		m.RCode, m.Answers = g.lookUp(q)
	}
	answer, _ := m.Pack() // a name that can't be written back gets none
	return answer
}

func (g *gateway) lookUp(q dnsmessage.Question) (dnsmessage.RCode, []dnsmessage.Resource) {
	name := canonical(q.Name.String())
	answer := <-g.berm.ask(gatewayrpc.Message{Lookup: &gatewayrpc.Lookup{Name: name, Type: strings.TrimPrefix(q.Type.String(), "Type")}})
	if answer.Denied != "" {
		return dnsmessage.RCodeNameError, nil // on "refused", resolvers try again and report a passing fault
	}
	if q.Type != dnsmessage.TypeA {
		return dnsmessage.RCodeSuccess, nil
	}
	if answer.Number == 0 {
		g.berm.refuse(gatewayrpc.Refused{Kind: "lookup", Host: name, Reason: "the sandbox has looked up too many names"})
		return dnsmessage.RCodeServerFailure, nil
	}
	return dnsmessage.RCodeSuccess, []dnsmessage.Resource{{
		Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: 3600}, Body: &dnsmessage.AResource{A: g.names.address(name, answer.Number)}}}
}

// serveDNS answers questions over TCP.
func (g *gateway) serveDNS(c io.ReadWriter) {
	for {
		var size uint16
		if binary.Read(c, binary.BigEndian, &size) != nil {
			return
		}
		query := make([]byte, size)
		if _, err := io.ReadFull(c, query); err != nil {
			return
		}
		answer := g.answerDNS(query)
		if _, err := c.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...)); err != nil {
			return
		}
	}
}
