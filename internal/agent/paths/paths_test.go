package paths

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/api"
)

var prefix, addr = netip.MustParsePrefix, netip.MustParseAddr

func TestPeersAreTheOtherMachinesWithTheirBlocksInOurRanges(t *testing.T) {
	whole, nodes := prefix("10.32.0.0/12"), map[string]*cluster.Node{}
	for name, ip := range map[string]string{"self": "192.0.2.1", "self-before-rename": "192.0.2.1", "b": "192.0.2.2", "a": "2001:db8::1"} {
		nodes[name] = &cluster.Node{Name: name, Addrs: []netip.Addr{addr(ip)}}
	}
	blocks := []*cluster.Block{
		{Node: "b", Range: whole, CIDR: prefix("10.32.1.0/26")}, {Node: "b", Range: whole, CIDR: prefix("10.32.0.0/26")},
		{Node: "b", Range: prefix("10.244.0.0/16"), CIDR: prefix("10.244.0.0/26")},
	}
	got := ""
	for _, peer := range Peers("self", addr("192.0.2.1"), []netip.Prefix{whole}, nodes, blocks) {
		got += fmt.Sprintln(peer.Name, peer.Addr, peer.Blocks)
	}
	if got != "a invalid IP []\nb 192.0.2.2 [10.32.0.0/26 10.32.1.0/26]\n" {
		t.Errorf("got:\n%s", got)
	}
}

func TestTheClusterMTUIgnoresNodesThatCannotCarryTheRanges(t *testing.T) {
	var peers []Peer
	for _, mtu := range []int{0, 1000, 1400, 8950} {
		peers = append(peers, Peer{Node: &cluster.Node{Published: cluster.Published{MTU: mtu}}})
	}
	if got := ClusterMTU(1450, 1280, peers); got != 1400 {
		t.Errorf("got %d", got)
	}
}

func TestAPathFollowsWhatIsPublishedAndProbed(t *testing.T) {
	published := cluster.Published{Gateways: []netip.Addr{addr("10.99.0.1"), addr("10.32.0.1")}}
	peer := Peer{Node: &cluster.Node{Name: "b", Published: published}, Addr: addr("192.0.2.2")}
	peer.Blocks = []netip.Prefix{prefix("10.32.0.0/26")}
	target := Target{Peer: "b", Underlay: peer.Addr, Gateway: addr("10.32.0.1"), MTU: 1450, Kind: VXLAN, Port: 6784, switches: 1}
	probes := Probes{Results: map[Target]Result{target: {State: api.Failed, Cause: "silence"}}}
	for name, c := range map[string]struct {
		peer   Peer
		mtu    int
		kind   Kind
		state  string
		probed bool
	}{
		"with no address":       {Peer{Node: peer.Node, Blocks: peer.Blocks}, 1450, None, api.Failed, false},
		"with no block":         {Peer{Node: peer.Node, Addr: peer.Addr}, 1450, VXLAN, api.Pending, false},
		"that fails its probe":  {peer, 1450, VXLAN, api.Failed, true},
		"since the MTU changed": {peer, 1400, VXLAN, api.Pending, true},
	} {
		self := Self{MTU: c.mtu, Port: cluster.DefaultPort}
		path := NewChooser(nil).Choose(time.Time{}, self, []Peer{c.peer}, Findings{Probes: probes})[0]
		if path.Kind != c.kind || path.State != c.state || path.Cause == "" || (path.Target.Gateway == target.Gateway) != c.probed {
			t.Errorf("a peer %s: %+v", name, path)
		}
	}
}
