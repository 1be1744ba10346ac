package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/inventory"
	"weave-cni/internal/node"
	"weave-cni/netutil"
	"weave-cni/plugin"
)

// asBorrower returns the inventory of a node on which no configuration uses weave-net, but another plugin uses weave-ipam.
// Ours is then that configuration, and Network has its pools. The name is that plugin's, or "" on any other node.
func asBorrower(inv *inventory.Inventory) (*inventory.Inventory, string) {
	if inv.Ours != nil || inv.Settings.Cluster {
		return inv, ""
	}
	for _, c := range inv.Configs {
		i := slices.IndexFunc(c.Plugins, func(p cniconf.Object) bool { return p.Object("ipam").Text("type") == plugin.IPAMName })
		if i < 0 || c.Err != nil {
			continue
		}
		p, borrower := c.Plugins[i], *inv
		borrower.Ours = &c
		borrower.Network, borrower.NetworkErr = inv.Describe(c.Request(cniconf.Object{"ipam": p["ipam"]}, nil))
		borrower.Network.Bridge = ""
		if vlan := string(p["vlan"]); p.Text("type") == "bridge" && (vlan == "" || vlan == "0") { // VLANs may reuse a subnet
			borrower.Network.Bridge = cmp.Or(p.Text("bridge"), "cni0")
		}
		return &borrower, p.Text("type")
	}
	return inv, ""
}

// checkDuplicates finds an address that two allocators have given out on the bridge, as after a change of the configuration's types.
func (e *exam) checkDuplicates() error {
	if e.Network.Bridge == "" || e.Settings.Cluster { // checkCluster lists another plugin's pods
		return nil
	}
	segment, _ := e.Segment() // checkNode reports both errors
	bridge, _ := e.Node.FindBridge(e.Network.Bridge)
	ports, err := e.Node.Ports(bridge)
	holders := map[netip.Addr][]netutil.Link{}
	for _, port := range ports {
		assigned, _ := e.Node.PeerAddresses(port) // a namespace may be closed to us
		for _, address := range assigned {
			if slices.ContainsFunc(segment.Gateways, func(gateway netip.Prefix) bool { return gateway.Contains(address.Addr()) }) {
				holders[address.Addr()] = append(holders[address.Addr()], port)
			}
		}
	}
	for _, addr := range slices.SortedFunc(maps.Keys(holders), netip.Addr.Compare) {
		if links := holders[addr]; len(links) > 1 && len(node.HostVethsAmong(links)) < len(links) {
			const cause = "two containers on the bridge %s have the address %s, behind %s and %s"
			e.fail("connections to and from some pods time out", fmt.Sprintf(cause, bridge.Name, addr, links[0].Name, links[1].Name),
				e.command("ps")+"   # then restart the container that has "+addr.String())
		}
	}
	return err
}

func (e *exam) leaveToBorrower(check string) Check {
	return skip(check, fmt.Sprintf("the plugin %q attaches the pods", e.borrower))
}
