package policy

import (
	"net/netip"
	"testing"

	"weave-cni/internal/agent/cluster"
)

func TestTheOwnerOfABlockDecidesWhoHoldsItsAddresses(t *testing.T) {
	whole := netip.MustParsePrefix("10.0.0.0/16")
	pod := func(name, node string, listed ...string) *cluster.Pod {
		return &cluster.Pod{Namespace: "a", Name: name, UID: name, Node: node, Addrs: addrs(listed...)}
	}
	w := &World{
		Ranges:    []netip.Prefix{whole},
		AllBlocks: []*cluster.Block{{Node: "owner", Range: whole, CIDR: netip.MustParsePrefix("10.0.0.0/26")}},
		Nodes: map[string]*cluster.Node{
			"owner": {Name: "owner", Published: cluster.Published{Gateways: addrs("10.0.0.1")}},
			"other": {Name: "other", Published: cluster.Published{Gateways: addrs("10.0.0.1", "10.0.0.9")}},
		},
	}
	reports := []*cluster.Report{
		{Node: "owner", Pods: []cluster.ReportedPod{{UID: "new", Addrs: addrs("10.0.0.5")}}},
		{Node: "other", Pods: []cluster.ReportedPod{{UID: "live", Addrs: addrs("10.0.0.6")}}},
	}
	fresh := pod("new", "owner")
	w.SetPods("here", []*cluster.Pod{
		pod("impostor", "other", "10.0.0.2", "10.0.0.3", "10.0.9.9"), pod("old", "here", "10.0.0.2", "10.0.0.4"),
		pod("live", "owner", "10.0.0.2", "10.0.0.7"), pod("twin", "owner", "10.0.0.7"), fresh,
	}, reports)
	for addr, want := range map[string]string{
		"10.0.0.1": "node:owner", "10.0.0.2": "a/live", "10.0.0.3": "", "10.0.0.4": "a/old", "10.0.0.5": "a/new", "10.0.0.6": "",
		"10.0.0.7": "", "10.0.0.9": "", "10.0.9.9": "a/impostor",
	} {
		if got := w.NameOf(netip.MustParseAddr(addr)); got != want {
			t.Errorf("%s is held by %q, want %q", addr, got, want)
		}
	}
	if fresh.Addrs != nil {
		t.Error("the cache's Pod was changed")
	}
}
