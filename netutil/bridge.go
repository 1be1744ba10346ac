package netutil

import (
	"errors"
	"fmt"
	"net"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// MaxBridgePorts is the kernel's limit on the ports of one bridge.
const MaxBridgePorts = 1023

// AddBridge creates a bridge that is down and floods multicast. The error wraps
// [io/fs.ErrExist] if the name is taken.
func (ns *Namespace) AddBridge(name string, mac net.HardwareAddr, mtu int) error {
	link := newLink(name, mac, mtu)
	err := ns.addLink("bridge", link, nl.NewRtAttr(unix.IFLA_BR_MCAST_SNOOPING, []byte{0}))
	return wrap(err, "create the bridge %q", name)
}

// JoinBridge makes port a port of bridge, and brings it up.
// With hairpin, frames may leave by the port that they came in on.
func (ns *Namespace) JoinBridge(port, bridge Link, hairpin bool) error {
	err := ns.setLink(port, uint32Attr(unix.IFLA_MASTER, bridge.Index))
	if errors.Is(err, unix.EXFULL) {
		err = fmt.Errorf("it has %d ports, the kernel's limit; delete some containers, or use a second bridge: %w", MaxBridgePorts, err)
	}
	if err == nil {
		mode := byte(0)
		if hairpin {
			mode = 1
		}
		err = ns.change(unix.RTM_NEWLINK, 0, upHeader(port.Index),
			nested(unix.IFLA_LINKINFO, nested(unix.IFLA_INFO_SLAVE_DATA, nl.NewRtAttr(unix.IFLA_BRPORT_MODE, []byte{mode}))))
	}
	return wrap(err, "add %q to the bridge %q", port.Name, bridge.Name)
}
