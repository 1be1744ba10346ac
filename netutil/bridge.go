package netutil

import (
	"bytes"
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
	err := ns.addLink("bridge", newLink(name, mac, mtu), nl.NewRtAttr(unix.IFLA_BR_MCAST_SNOOPING, []byte{0}))
	return wrap(err, "create the bridge %q", name)
}

// BridgeID returns the MAC in a bridge's ID: that of a bridge port, or one that was set on the bridge. With neither, it is nil.
func (ns *Namespace) BridgeID(bridge Link) (mac net.HardwareAddr, err error) {
	err = ns.query(unix.RTM_GETLINK, 0, func(payload []byte) error {
		const priorityBytes = 2
		id := attribute(payload[unix.SizeofIfInfomsg:], unix.IFLA_LINKINFO, unix.IFLA_INFO_DATA, unix.IFLA_BR_BRIDGE_ID)
		if len(bytes.TrimRight(id, "\x00")) > priorityBytes {
			mac = id[priorityBytes:]
		}
		return nil
	}, linkHeader(bridge.Index), withoutStatistics())
	return mac, wrap(err, "read the ID of the bridge %q", bridge.Name)
}

// JoinBridge makes port a port of bridge, and brings it up.
// With hairpin, frames may leave by the port that they came in on.
func (ns *Namespace) JoinBridge(port, bridge Link, hairpin bool) error {
	err := ns.setLink(port, uint32Attr(unix.IFLA_MASTER, bridge.Index))
	if errors.Is(err, unix.EXFULL) {
		err = fmt.Errorf("it has %d ports, the kernel's limit; delete some containers, or use a second bridge: %w", MaxBridgePorts, err)
	}
	if err == nil {
		err = ns.change(unix.RTM_NEWLINK, 0, upHeader(port.Index),
			nested(unix.IFLA_LINKINFO, nested(unix.IFLA_INFO_SLAVE_DATA, nl.NewRtAttr(unix.IFLA_BRPORT_MODE, boolByte(hairpin)))))
	}
	return wrap(err, "add %q to the bridge %q", port.Name, bridge.Name)
}

// FilterBridged sets the bridge's nf_call_iptables and nf_call_ip6tables. With br_netfilter loaded,
// bridged packets then pass through the IP firewall and NAT, whatever net.bridge.bridge-nf-call-iptables
// says. It also turns multicast snooping off, as AddBridge does.
func (ns *Namespace) FilterBridged(bridge Link) error {
	err := ns.setOptions(bridge, unix.IFLA_INFO_DATA,
		map[int]byte{unix.IFLA_BR_NF_CALL_IPTABLES: 1, unix.IFLA_BR_NF_CALL_IP6TABLES: 1, unix.IFLA_BR_MCAST_SNOOPING: 0})
	return wrap(err, "turn on nf_call_iptables for %q", bridge.Name)
}

// KeepUnicastOff turns off learning and unicast flooding on a bridge port, so that it gets only multicast and broadcast.
func (ns *Namespace) KeepUnicastOff(port Link) error {
	err := ns.setOptions(port, unix.IFLA_INFO_SLAVE_DATA, map[int]byte{
		unix.IFLA_BRPORT_LEARNING: 0, unix.IFLA_BRPORT_UNICAST_FLOOD: 0, unix.IFLA_BRPORT_MODE: 0,
		unix.IFLA_BRPORT_MCAST_FLOOD: 1, unix.IFLA_BRPORT_BCAST_FLOOD: 1,
	})
	return wrap(err, "turn off unicast flooding on %q", port.Name)
}

// setOptions changes those of a bridge's or a port's options that differ. It reads them
// first, because the kernel sends a netlink event even when a value does not change.
func (ns *Namespace) setOptions(link Link, section int, want map[int]byte) error {
	var changes []part
	err := ns.query(unix.RTM_GETLINK, 0, func(payload []byte) error {
		have := attribute(payload[unix.SizeofIfInfomsg:], unix.IFLA_LINKINFO, uint16(section))
		for option, value := range want {
			if now := attribute(have, uint16(option)); len(now) > 0 && now[0] != value {
				changes = append(changes, nl.NewRtAttr(option, []byte{value}))
			}
		}
		return nil
	}, linkHeader(link.Index), withoutStatistics())
	if err != nil || changes == nil {
		return err
	}
	info := nested(unix.IFLA_LINKINFO, nested(section, changes...))
	if section == unix.IFLA_INFO_DATA {
		info.AddChild(stringAttr(unix.IFLA_INFO_KIND, link.Kind))
	}
	return ns.change(unix.RTM_NEWLINK, 0, linkHeader(link.Index), info)
}
