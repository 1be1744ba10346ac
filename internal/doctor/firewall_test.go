package doctor

import (
	"fmt"
	"testing"

	"weave-cni/netutil"
)

func TestRulesInTheOtherBackEndMatterOnlyIfTheyAffectPods(t *testing.T) {
	for name, c := range map[string]struct {
		ipv6        bool
		lines, want []string
	}{
		"accepts":          {lines: []string{"-P FORWARD ACCEPT"}},
		"drops":            {lines: []string{"-P FORWARD DROP"}, want: []string{"failure: -I FORWARD -i weave -j ACCEPT"}},
		"exempts us":       {lines: []string{"-P FORWARD DROP", "-A FORWARD -i weave -j ACCEPT"}},
		"an unused family": {lines: []string{"-P FORWARD DROP"}, ipv6: true},
		"Docker's":         {lines: []string{"-N DOCKER"}, want: []string{"warning: /usr/sbin/iptables-legacy"}},
	} {
		t.Run(name, func(t *testing.T) {
			e, table := scratchExam(t), netutil.Table{BackEnd: "legacy", Name: "filter", IPv6: c.ipv6, Lines: c.lines}
			e.checkOtherBackEnd(table, "nft", []netutil.Table{table})
			wantFindings(t, e, c.want...)
		})
	}
}

func TestLeftoversThatIPCannotDeleteNeedAReboot(t *testing.T) {
	p := predecessor{links: "datapath vethwe-bridge", chains: "WEAVE"}
	links := []netutil.Link{{Name: "eth0"}, {Name: "vethwe-bridge"}, {Name: "datapath", Kind: "openvswitch"}}
	if got := fmt.Sprint(p.leftovers(links[:2], nil)); got != "[link vethwe-bridge] [ip link delete vethwe-bridge]" {
		t.Error(got)
	}
	tables := []netutil.Table{{Name: "nat", Lines: []string{"-N WEAVE", "-N WEAVE-NAT-1"}}}
	if got := fmt.Sprint(p.leftovers(links[2:], tables)); got != "[link datapath nat chain WEAVE] [reboot]" {
		t.Error(got)
	}
}
