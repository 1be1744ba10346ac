package vxlan

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/paths"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// EnsureDevices creates or repairs the devices. The flood devices become ports of the bridge.
func (d *Driver) EnsureDevices(c Config, bridge netutil.Link) (Links, error) {
	unicast, err := d.ensureUnicast(c)
	if err != nil {
		return Links{}, err
	}
	flood, err := d.ensureFlood(c, bridge, node.FloodTunnel, netutil.VXLAN{VNI: floodVNI, Local: c.Underlay})
	if err == nil && d.rebuilt {
		d.rebuilt, d.serial = false, d.serial+1
	}
	if err != nil || !c.floodGateway().IsValid() {
		return Links{Unicast: unicast.Index, Flood: flood.Index}, err
	}
	// Pods from before encryption have a larger MTU, and multicast cannot learn of a smaller one. Its packets are fragmented instead.
	c.MTU += paths.WireGuard.Overhead(c.Underlay) - paths.VXLAN.Overhead(c.Underlay)
	encrypted, err := d.ensureFlood(c, bridge, node.EncryptedFlood, netutil.VXLAN{VNI: encryptedFloodVNI, Local: c.floodGateway()})
	if err == nil {
		err = errors.Join(d.isolate(flood), d.isolate(encrypted))
	}
	return Links{unicast.Index, flood.Index, encrypted.Index, IPv6Only(c.Ranges)}, err
}

// FloodSerial is 0 until the filter and the flood device are in place, and grows whenever either had to be repaired.
func (d *Driver) FloodSerial() int { return d.serial }

func (d *Driver) ensureUnicast(c Config) (netutil.Link, error) {
	link, err := d.ensureTunnel(c, node.UnicastTunnel, netutil.VXLAN{VNI: unicastVNI, Local: c.Underlay})
	if err == nil && !link.Up {
		err = errors.Join(d.host.SuppressLinkLocal(link), d.host.SetUp(link))
	}
	if errors.Is(err, unix.EADDRINUSE) {
		return link, fmt.Errorf("%w; something else holds UDP %d: find it with ss -ulpn or ip -d link show type vxlan, and remove it",
			err, c.ListenPort)
	} else if err != nil {
		return link, err
	}
	return link, errors.Join(d.host.EnsureSysctl(node.LinkForwarding(link.Name), "1"), d.host.EnsureSourceAddresses(link, c.Gateways))
}

func (d *Driver) ensureFlood(c Config, bridge netutil.Link, name string, want netutil.VXLAN) (netutil.Link, error) {
	want.Proxy = true
	link, err := d.ensureTunnel(c, name, want)
	if err != nil {
		return link, err
	}
	// With IPv6 on, the device would send its own MLD to every node. This fails on a kernel without IPv6, which is fine.
	_ = d.host.EnsureSysctl("ipv6/conf/"+link.Name+"/disable_ipv6", "1")
	if link.Master != bridge.Index || !link.Up {
		d.rebuilt = true
		if err := d.host.JoinBridge(link, bridge, false); err != nil {
			return link, err
		}
	}
	return link, d.host.KeepUnicastOff(link)
}

// isolate keeps the bridge from passing frames between the two flood devices, even while the firewall is flushed.
// They would loop, and what came encrypted would leave in the clear.
func (d *Driver) isolate(port netutil.Link) error {
	link := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: port.Index}}
	if settings, err := netlink.LinkGetProtinfo(link); err == nil && settings.Isolated {
		return nil
	}
	if err := netlink.LinkSetIsolated(link, true); err != nil {
		return fmt.Errorf("isolate the bridge port %q: %w", port.Name, err)
	}
	return nil
}

// ensureTunnel reuses an existing device if it can, so that a restart loses no packet.
func (d *Driver) ensureTunnel(c Config, name string, want netutil.VXLAN) (netutil.Link, error) {
	want.Port = int(c.ListenPort)
	mac := deviceMAC(c.Node, name)
	link, err := d.host.Link(name)
	switch {
	case errors.Is(err, netutil.ErrNoLink):
	case err != nil:
		return link, err
	case !reusable(link, want, mac):
		if err := d.host.DeleteLink(link); err != nil {
			return link, err
		}
	case link.VXLAN.Local != want.Local:
		return link, errors.Join(d.host.SetVXLANSource(link, want.Local), d.host.EnsureMTU(link, c.MTU))
	default:
		return link, d.host.EnsureMTU(link, c.MTU)
	}
	if err := d.host.AddVXLAN(name, mac, c.MTU, want); errors.Is(err, fs.ErrExist) {
		return link, fmt.Errorf("%w; remove the other device with VNI %d on UDP %d (ip -d link show type vxlan)", err, want.VNI, want.Port)
	} else if err != nil {
		return link, err
	}
	return d.host.Link(name)
}

// reusable reports whether a device differs at most in its source address, which the kernel can change within a family.
func reusable(link netutil.Link, want netutil.VXLAN, mac net.HardwareAddr) bool {
	sameFamily := link.VXLAN.Local.BitLen() == want.Local.BitLen()
	want.Local = link.VXLAN.Local
	return sameFamily && link.VXLAN == want && bytes.Equal(link.MAC, mac)
}
