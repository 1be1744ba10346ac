package overlay

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"weave-cni/internal/node"
	"weave-cni/netutil"
)

type devices struct{ bridge, unicast, flood netutil.Link }

func (d devices) indexes() [3]int { return [...]int{d.bridge.Index, d.unicast.Index, d.flood.Index} }

func (o *Overlay) ensureDevices(s *State) (d devices, err error) {
	if d.bridge, err = o.ensureBridge(s); err != nil {
		return d, err
	}
	if d.unicast, err = o.ensureUnicast(s); err != nil {
		return d, err
	}
	d.flood, err = o.ensureFlood(s, d.bridge)
	return d, err
}

// ensureBridge does what ADD would, and takes off the gateways of earlier lives.
func (o *Overlay) ensureBridge(s *State) (netutil.Link, error) {
	bridge, err := o.host.FindBridge(node.ClusterBridge)
	if err == nil && bridge.Index != 0 {
		err = o.dropStaleGateways(s, bridge)
	}
	if err != nil {
		return bridge, err
	}
	needs, err := o.host.Assess(s.Segment, bridge, s.MTU)
	if err != nil {
		return bridge, err
	}
	if bridge, err = o.host.Prepare(needs); err != nil {
		return bridge, err
	}
	return bridge, errors.Join(
		o.setMTU(bridge, s.MTU), // which is what new pods get
		o.host.FilterBridged(bridge),
		// Pods in two blocks of this node meet through the gateway. The kernel asks both of these;
		// other links have the first on their own.
		o.setSysctl("ipv4/conf/"+bridge.Name+"/send_redirects", "0"),
		o.setSysctl("ipv4/conf/all/send_redirects", "0"),
	)
}

// dropStaleGateways spares an address outside the ranges while a pod of another network on the bridge
// uses it. After the start it spares them all, since an ADD may be counting on one.
func (o *Overlay) dropStaleGateways(s *State, bridge netutil.Link) (err error) {
	var ports []node.HostVeth
	starting := o.made.bridge.Index == 0
	if starting {
		if ports, err = o.host.HostVeths(); err != nil {
			return err
		}
	}
	return o.dropAddresses(bridge, func(held netip.Prefix) bool {
		if slices.ContainsFunc(s.Ranges, func(r netip.Prefix) bool { return r.Contains(held.Addr()) }) {
			return !slices.Contains(s.Gateways, held)
		}
		return starting && !slices.ContainsFunc(ports, func(p node.HostVeth) bool { return slices.Contains(p.Label.Gateways, held) })
	})
}

// dropAddresses must come before adding: the kernel deletes a subnet's later addresses with its first.
func (o *Overlay) dropAddresses(link netutil.Link, stale func(netip.Prefix) bool) error {
	addresses, err := o.host.Addresses(link)
	for _, held := range addresses {
		if held.Addr().IsGlobalUnicast() && stale(held) {
			err = errors.Join(err, o.host.DeleteAddress(link, held))
		}
	}
	return err
}

// ensureUnicast gives the tunnel the gateways too, as the source of what the node itself sends to other nodes' pods.
func (o *Overlay) ensureUnicast(s *State) (netutil.Link, error) {
	link, err := o.ensureTunnel(s, node.UnicastTunnel, netutil.VXLAN{VNI: unicastVNI})
	if err == nil && !link.Up {
		err = errors.Join(o.host.SuppressLinkLocal(link), o.host.SetUp(link))
	}
	if errors.Is(err, unix.EADDRINUSE) {
		return link, fmt.Errorf("%w; something else holds UDP %d: find it with ss -ulpn or ip -d link show type vxlan, and remove it", err, Port)
	}
	if err != nil {
		return link, err
	}
	var missing []netip.Prefix
	for _, gateway := range s.Segment.Gateways {
		missing = append(missing, netip.PrefixFrom(gateway.Addr(), gateway.Addr().BitLen()))
	}
	err = o.dropAddresses(link, func(held netip.Prefix) bool {
		wanted := slices.Contains(missing, held)
		missing = slices.DeleteFunc(missing, func(p netip.Prefix) bool { return p == held })
		return !wanted
	})
	for _, address := range missing {
		if address.Addr().Is6() {
			err = errors.Join(err, o.setSysctl("ipv6/conf/"+link.Name+"/disable_ipv6", "0"))
		}
		err = errors.Join(err, o.host.AddAddress(link, address, false))
	}
	return link, err
}

func (o *Overlay) ensureFlood(s *State, bridge netutil.Link) (netutil.Link, error) {
	link, err := o.ensureTunnel(s, node.FloodTunnel, netutil.VXLAN{VNI: floodVNI, Proxy: true})
	if err != nil {
		return link, err
	}
	// Or it would send MLD of its own to every node. There may be no IPv6 to turn off.
	_ = o.setSysctl("ipv6/conf/"+link.Name+"/disable_ipv6", "1")
	if link.Master != bridge.Index || !link.Up {
		if err := o.host.JoinBridge(link, bridge, false); err != nil {
			return link, err
		}
	}
	return link, o.host.KeepUnicastOff(link)
}

// ensureTunnel keeps a device that is there, if it can, so that a restart loses no packet.
func (o *Overlay) ensureTunnel(s *State, name string, want netutil.VXLAN) (netutil.Link, error) {
	want.Port, want.Local = Port, s.Underlay
	mac := deviceMAC(s.Name, name)
	link, err := o.host.Link(name)
	moved := want
	moved.Local = link.VXLAN.Local
	switch {
	case errors.Is(err, netutil.ErrNoLink):
	case err != nil:
		return link, err
	case link.VXLAN != moved || moved.Local.BitLen() != want.Local.BitLen() || !bytes.Equal(link.MAC, mac):
		if err := o.host.DeleteLink(link); err != nil {
			return link, err
		}
	case link.VXLAN != want:
		return link, errors.Join(o.host.SetVXLANSource(link, want.Local), o.setMTU(link, s.MTU))
	default:
		return link, o.setMTU(link, s.MTU)
	}
	if err := o.host.AddVXLAN(name, mac, s.MTU, want); errors.Is(err, fs.ErrExist) {
		return link, fmt.Errorf("%w; remove the other device with VNI %d on UDP %d (ip -d link show type vxlan)", err, want.VNI, Port)
	} else if err != nil {
		return link, err
	}
	return o.host.Link(name)
}

func (o *Overlay) setMTU(link netutil.Link, mtu int) error {
	if link.MTU == mtu {
		return nil
	}
	return o.host.SetMTU(link, mtu)
}

func (o *Overlay) setSysctl(key, value string) error {
	if now, _ := o.host.Sysctl(key); now == value {
		return nil
	}
	return o.host.SetSysctl(key, value)
}
