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
	links := []netutil.Link{{Name: "vethwe-bridge", Kind: "veth"}, {Name: "datapath", Kind: "openvswitch"}}
	if got := fmt.Sprint(leftovers{links: links[:1]}.describe()); got != "[link vethwe-bridge] [ip link delete vethwe-bridge]" {
		t.Error(got)
	}
	got := fmt.Sprint(leftovers{links: links[1:], chains: []string{"nat chain WEAVE"}}.describe())
	if got != "[link datapath nat chain WEAVE] [reboot]" {
		t.Error(got)
	}
}
