package netutil

import (
	"encoding/binary"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// VXLAN is the settings of a tunnel that sends only where its forwarding entries say.
type VXLAN struct {
	VNI, Port int
	Local     netip.Addr // the source of its packets
	Proxy     bool       // it answers ARP and neighbour solicitations from its neighbour table, and forwards none
	Learning  bool
}

func parseVXLAN(link netlink.Link) VXLAN {
	v, ok := link.(*netlink.Vxlan)
	if !ok {
		return VXLAN{}
	}
	return VXLAN{VNI: v.VxlanId, Port: v.Port, Local: toAddr(v.SrcAddr), Proxy: v.Proxy, Learning: v.Learning}
}

// AddVXLAN creates a tunnel that is down. The error wraps [io/fs.ErrExist] if its name, or its VNI on that port, is taken.
func (ns *Namespace) AddVXLAN(name string, mac net.HardwareAddr, mtu int, v VXLAN) error {
	err := ns.addLink("vxlan", newLink(name, mac, mtu),
		uint32Attr(unix.IFLA_VXLAN_ID, v.VNI), vxlanSource(v.Local),
		nl.NewRtAttr(unix.IFLA_VXLAN_PORT, binary.BigEndian.AppendUint16(nil, uint16(v.Port))),
		nl.NewRtAttr(unix.IFLA_VXLAN_PROXY, boolByte(v.Proxy)), nl.NewRtAttr(unix.IFLA_VXLAN_LEARNING, boolByte(v.Learning)))
	return wrap(err, "create the tunnel %q", name)
}

// SetVXLANSource changes a tunnel's Local, within its family.
func (ns *Namespace) SetVXLANSource(link Link, local netip.Addr) error {
	err := ns.change(unix.RTM_NEWLINK, 0, linkHeader(link.Index), linkInfo("vxlan", vxlanSource(local)))
	return wrap(err, "set the source address of %q to %s", link.Name, local)
}

func vxlanSource(local netip.Addr) part {
	if local.Is4() {
		return nl.NewRtAttr(unix.IFLA_VXLAN_LOCAL, local.AsSlice())
	}
	return nl.NewRtAttr(unix.IFLA_VXLAN_LOCAL6, local.AsSlice())
}

func boolByte(on bool) []byte {
	if on {
		return []byte{1}
	}
	return []byte{0}
}
