package policy

import (
	"net/netip"
	"slices"
	"sort"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/nft"
)

// gatewaysOf returns the Node that sends from each gateway address.
func gatewaysOf(nodes map[string]*cluster.Node, owners cluster.Owners) map[netip.Addr]*cluster.Node {
	gateways := make(map[netip.Addr]*cluster.Node, len(nodes))
	for _, n := range nodes {
		for _, gateway := range n.Published.Gateways {
			if owners.Of(gateway) == n.Name {
				gateways[gateway] = n
			}
		}
	}
	return gateways
}

// senders pair each address of a Node with its gateways of that family, in order.
// What a node sends to pods comes from its gateway, which no ipBlock of the nodes' own network covers.
type senders []sender

type sender struct{ addr, gateway netip.Addr }

func sendersOf(gateways map[netip.Addr]*cluster.Node) (all senders) {
	for gateway, n := range gateways {
		for _, addr := range n.Addrs {
			if addr.Is4() == gateway.Is4() {
				all = append(all, sender{addr, gateway})
			}
		}
	}
	slices.SortFunc(all, func(a, b sender) int { return a.addr.Compare(b.addr) })
	return all
}

// gatewaysIn returns the set of the gateways whose Node has one of the addresses, and that are none of those themselves.
func (all senders) gatewaysIn(ip nft.IP, addresses spans) nft.Set {
	var keys []string
	for _, s := range addresses {
		all = all[sort.Search(len(all), func(i int) bool { return !all[i].addr.Less(s.first) }):]
		for ; len(all) > 0 && !s.last.Less(all[0].addr); all = all[1:] {
			if gateway := all[0].gateway; ip.Has(gateway) && !addresses.contain(gateway) {
				keys = append(keys, nft.Addr(gateway))
			}
		}
	}
	return nft.Set{Key: []nft.Field{ip.Source}, Elements: nft.KeysOf(keys)}
}
