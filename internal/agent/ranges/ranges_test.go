package ranges

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
)

var prefix, addr = netip.MustParsePrefix, netip.MustParseAddr

func TestARangeIsHeldAgainstServicesNodesAndBlocks(t *testing.T) {
	nodes := map[string]*cluster.Node{
		"here":  {Name: "here", Addrs: []netip.Addr{addr("192.168.1.1")}},
		"there": {Name: "there", Addrs: []netip.Addr{addr("192.168.2.1")}},
	}
	k3s := cluster.Services{Ranges: []netip.Prefix{prefix("10.43.0.0/16")}, API: []netip.Addr{addr("10.43.0.1")}}
	for name, c := range map[string]struct {
		setting, ownBlock string // ownBlock is the range of a block that the node has
		services          cluster.Services
		want              string
	}{
		"a free range":          {"10.42.0.0/16", "", k3s, "{ [] [] []} <nil>"},
		"the Service range":     {"10.32.0.0/12", "10.32.0.0/12", k3s, "[]} the pod range 10.32.0.0/12 overlaps the Service range"},
		"before ServiceCIDRs":   {"10.32.0.0/12", "", cluster.Services{API: k3s.API}, "holds the API's address, 10.43.0.1"},
		"a part of it, new":     {"10.43.8.0/24", "", k3s, "RangeOverlap"},
		"a part of it, running": {"10.43.8.0/24", "10.43.8.0/24", k3s, "{ [] [] [the pod range 10.43.8.0/24 overlaps"},
		"its own address":       {"192.168.1.0/24", "192.168.1.0/24", k3s, "RangeOverlap"},
		"another's, new":        {"192.168.2.0/24", "", k3s, "RangeOverlap"},
		"another's, running":    {"192.168.2.0/24", "192.168.2.0/24", k3s, "{ [] [] [the pod range 192.168.2.0/24 overlaps"},
		"a corrected range":     {"10.42.0.0/16", "10.32.0.0/12", k3s, "{ [10.32.0.0/12] [] []} <nil>"},
		"a stray Node's":        {"10.42.0.0/16", "192.168.2.0/24", k3s, "RangeMismatch"},
		"a range that differs":  {"10.42.0.0/16", "10.244.0.0/16", k3s, "RangeMismatch"},
	} {
		var all []*cluster.Block
		if c.ownBlock != "" {
			all = append(all, &cluster.Block{Node: "here", Range: prefix(c.ownBlock)})
		}
		here := config.Config{Node: "here", Ranges: []netip.Prefix{prefix(c.setting)}}
		if got := fmt.Sprintln(judge(here, nodes, all, c.services)); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestARangeThatCutsOffAnotherMemberCanBeLeft(t *testing.T) {
	old := prefix("192.168.0.0/16")
	nodes := map[string]*cluster.Node{"there": {Name: "there", Addrs: []netip.Addr{addr("192.168.2.1")}}}
	here := config.Config{Node: "here", Ranges: []netip.Prefix{prefix("10.42.0.0/16")}}
	if verdict, err := judge(here, nodes, []*cluster.Block{{Node: "there", Range: old}}, cluster.Services{}); !verdict.Accepted() {
		t.Error(err)
	}
}
