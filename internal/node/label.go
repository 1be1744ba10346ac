package node

import (
	"net/netip"
	"strings"

	"weave-cni/ipam"
)

const (
	labelFormat    = "weave-cni/1"
	maxLabelLength = 255 // the kernel's limit for an alias
)

// A Segment describes one network on this node: its bridge, gateways and firewall options.
type Segment struct {
	Network    string
	Bridge     string
	Hairpin    bool
	IsGateway  bool
	Masquerade bool
	// The gateway of each subnet, with the subnet's prefix length. For a subnet with no gateway in it, the subnet itself;
	// if the bridge is its gateway all the same, that address follows, as a /32 or /128.
	Gateways []netip.Prefix
	// Blocks are the node's parts of the subnets that are a cluster's range. They are not stored in a label.
	Blocks  []netip.Prefix
	BackEnd string // the iptables back end, as in [netutil.Chain]; not stored in a label
}

// A Label is the text in a host veth's alias. It is enough to find
// the veth in GC, to restore its lease, and to rebuild its bridge and rules:
//
//	weave-cni/1 NETWORK CONTAINER IFNAME BRIDGE STORE FLAGS GATEWAY...
type Label struct {
	Segment
	ContainerID, IfName string
	Store               string // the StoreTag of its lease, or "-" if another IPAM plugin has the lease
	Adopted             bool   // another network attached the pod
	PickedMAC           bool   // ADD picked the pod's MAC, which may pass to the next holder of its addresses
}

// Attachment returns the attachment that the host veth belongs to.
func (l Label) Attachment() ipam.Attachment {
	return ipam.Attachment{Network: l.Network, ContainerID: l.ContainerID, IfName: l.IfName}
}

// String returns the stored format. It leaves out the gateways that do not fit; one of each family always does.
func (l Label) String() string {
	flags := flag(l.Hairpin, "h") + flag(l.IsGateway, "g") + flag(l.Masquerade, "m")
	if l.Adopted {
		flags += "a"
	}
	if l.PickedMAC {
		flags += "p"
	}
	text := strings.Join([]string{labelFormat, l.Network, l.ContainerID, l.IfName, l.Bridge, l.Store, flags}, " ")
	for _, gateway := range l.Gateways {
		if longer := text + " " + gateway.String(); len(longer) <= maxLabelLength {
			text = longer
		}
	}
	return text
}

func flag(set bool, letter string) string {
	if set {
		return letter
	}
	return "-"
}

func parseLabel(alias string) (Label, bool) {
	fields := strings.Fields(alias)
	if len(fields) < 7 || fields[0] != labelFormat {
		return Label{}, false
	}
	l := Label{ContainerID: fields[2], IfName: fields[3], Store: fields[5], Adopted: strings.Contains(fields[6], "a"), Segment: Segment{
		Network: fields[1], Bridge: fields[4],
		Hairpin:    strings.Contains(fields[6], "h"),
		IsGateway:  strings.Contains(fields[6], "g"),
		Masquerade: strings.Contains(fields[6], "m"),
	}}
	l.PickedMAC = strings.Contains(fields[6], "p")
	for _, field := range fields[7:] {
		if gateway, err := netip.ParsePrefix(field); err == nil {
			l.Gateways = append(l.Gateways, gateway)
		}
	}
	return l, true
}
