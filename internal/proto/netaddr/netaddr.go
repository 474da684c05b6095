// Package netaddr has the addresses of the link between a sandbox and its gateway.
// They are the same for every sandbox, because no two share a link.
//
// It holds only data and imports nothing, because berm-guest links it.
package netaddr

// Device names the sandbox's end.
const Device = "eth0"

// MTU is as large as a tap allows, since a frame costs the same whatever its size.
const MTU = 65520

// Each end knows the other's hardware address from the start, so neither needs ARP.
var (
	SandboxMAC = [6]byte{0x02, 0x62, 0x65, 0x72, 0x6d, 2}
	GatewayMAC = [6]byte{0x02, 0x62, 0x65, 0x72, 0x6d, 1}
)

// The IPv4 addresses are from 198.18.0.0/15, which is set aside for tests, so they
// hide no real host.
var (
	Sandbox4 = [4]byte{198, 19, 255, 2}
	Gateway4 = [4]byte{198, 19, 255, 1}
	// Names4 starts the /16 whose addresses stand for names.
	Names4 = [4]byte{198, 18, 0, 0}

	Sandbox6 = [16]byte{0xfd, 0x62, 0x65, 0x72, 0x6d, 15: 2}
	Gateway6 = [16]byte{0xfd, 0x62, 0x65, 0x72, 0x6d, 15: 1}
)

// The lengths of the link's own prefixes.
const (
	Bits4 = 30
	Bits6 = 126
)

// ResolvConf sends a sandbox's lookups to the gateway.
const ResolvConf = "nameserver 198.19.255.1\n"
