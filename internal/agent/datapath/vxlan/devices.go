package vxlan

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/paths"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// EnsureDevices creates or repairs both devices. The flood device becomes a port of the bridge.
func (d *Driver) EnsureDevices(c Config, bridge netutil.Link) (Links, error) {
	unicast, err := d.ensureUnicast(c)
	if err != nil {
		return Links{}, err
	}
	flood, err := d.ensureFlood(c, bridge)
	return Links{unicast.Index, flood.Index}, err
}

func (d *Driver) ensureUnicast(c Config) (netutil.Link, error) {
	link, err := d.ensureTunnel(c, node.UnicastTunnel, netutil.VXLAN{VNI: unicastVNI})
	if err == nil && !link.Up {
		err = errors.Join(d.host.SuppressLinkLocal(link), d.host.SetUp(link))
	}
	if errors.Is(err, unix.EADDRINUSE) {
		return link, fmt.Errorf("%w; something else holds UDP %d: find it with ss -ulpn or ip -d link show type vxlan, and remove it",
			err, paths.VXLANPort)
	} else if err != nil {
		return link, err
	}
	return link, errors.Join(d.host.EnsureSysctl(node.LinkForwarding(link.Name), "1"), d.ensureSourceAddresses(link, c.Gateways))
}

// ensureSourceAddresses adds the gateway addresses to the device, so that the node sends to remote pods from its gateway.
func (d *Driver) ensureSourceAddresses(link netutil.Link, gateways []netip.Prefix) error {
	var wanted []netip.Prefix
	for _, gateway := range gateways {
		wanted = append(wanted, netip.PrefixFrom(gateway.Addr(), gateway.Addr().BitLen()))
	}
	present, err := d.host.DeleteAddresses(link, func(address netip.Prefix) bool { return !slices.Contains(wanted, address) })
	for _, address := range wanted {
		if slices.Contains(present, address) {
			continue
		}
		if address.Addr().Is6() {
			err = errors.Join(err, d.host.EnsureSysctl("ipv6/conf/"+link.Name+"/disable_ipv6", "0"))
		}
		err = errors.Join(err, d.host.AddAddress(link, address, false))
	}
	return err
}

func (d *Driver) ensureFlood(c Config, bridge netutil.Link) (netutil.Link, error) {
	link, err := d.ensureTunnel(c, node.FloodTunnel, netutil.VXLAN{VNI: floodVNI, Proxy: true})
	if err != nil {
		return link, err
	}
	// With IPv6 on, the device would send its own MLD to every node. This fails on a kernel without IPv6, which is fine.
	_ = d.host.EnsureSysctl("ipv6/conf/"+link.Name+"/disable_ipv6", "1")
	if link.Master != bridge.Index || !link.Up {
		if err := d.host.JoinBridge(link, bridge, false); err != nil {
			return link, err
		}
	}
	return link, d.host.KeepUnicastOff(link)
}

// ensureTunnel reuses an existing device if it can, so that a restart loses no packet.
func (d *Driver) ensureTunnel(c Config, name string, want netutil.VXLAN) (netutil.Link, error) {
	want.Port, want.Local = paths.VXLANPort, c.Underlay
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
