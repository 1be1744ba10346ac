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

func TestOnlyARangeThatIsNamedAsPreviousMayDiffer(t *testing.T) {
	old, next := prefix("10.32.0.0/12"), prefix("10.64.0.0/12")
	all := []*cluster.Block{{Node: "there", CIDR: prefix("10.32.0.0/26"), Range: old}}
	one := func(r netip.Prefix) []netip.Prefix { return []netip.Prefix{r} }
	for name, c := range map[string]struct {
		config  config.Config
		changes []cluster.RangeChange // that a peer has published
		want    string
	}{
		"named":         {config.Config{Ranges: one(next), PreviousRanges: one(old)}, nil, "{ [10.32.0.0/12] [10.32.0.0/12] []} <nil>"},
		"a peer's word": {config.Config{Ranges: one(old)}, []cluster.RangeChange{{Range: next, Previous: old}}, "64.0.0/12] []} <nil>"},
		"misnamed":      {config.Config{Ranges: one(next), PreviousRanges: one(prefix("10.32.0.0/13"))}, nil, "RangeMismatch"},
		"the Services'": {config.Config{Ranges: one(old), PreviousRanges: one(prefix("10.96.0.0/12"))}, nil, "WEAVE_PREVIOUS_RANGE has"},
		"a fixed range": {config.Config{Ranges: one(old), FixedRanges: one(prefix("10.32.0.0/24"))}, nil, "as fixed ones: 10.32.0.0/26"},
	} {
		nodes := map[string]*cluster.Node{"there": {Name: "there", Published: cluster.Published{RangeChanges: c.changes}}}
		services := cluster.Services{Ranges: one(prefix("10.96.0.0/12"))}
		if got := fmt.Sprintln(judge(c.config, nodes, all, services)); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s", name, got)
		}
	}
}
