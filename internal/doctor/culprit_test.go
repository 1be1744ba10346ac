package doctor

import (
	"slices"
	"strings"
	"testing"

	"weave-cni/internal/nftrace"
)

func TestARemedyUsesTheFirewallsOwnToolAndReloadsNothing(t *testing.T) {
	at := func(table, chain, hook string) nftrace.Drop {
		return nftrace.Drop{Family: "inet", Table: table, Chain: chain, BaseChain: strings.ToUpper(hook), Hook: hook}
	}
	ufw := []string{"-A ufw-before-input -j ufw-user-input", "-A ufw-before-forward -j ufw-user-forward"}
	const trust = "firewall-cmd --zone=trusted --change-interface=br && firewall-cmd --permanent --zone=trusted --change-interface=br"
	for _, c := range []struct {
		culprit
		want string
	}{
		{culprit{Drop: at("firewalld", "filter_FWD_public", "forward")}, trust},
		{culprit{at("filter", "INPUT", "input"), "iptables", "-A INPUT -j REJECT", []string{"-N INPUT_ZONES"}}, trust},
		{culprit{at("filter", "INPUT", "input"), "iptables", "-P INPUT DROP", ufw}, "ufw prepend allow in on br"},
		{culprit{at("filter", "ufw-x", "forward"), "iptables", "-A ufw-x -j DROP", ufw}, "ufw route prepend allow in on br"},
		{culprit{at("filter", "INPUT", "input"), "iptables", "-A INPUT -j DROP", ufw}, "iptables -I INPUT -i br -j ACCEPT"},
		{culprit{at("raw", "X", "prerouting"), "ip6tables", "-A X -j DROP", nil}, "ip6tables -t raw -I PREROUTING -i br -j ACCEPT"},
		{culprit{Drop: at("fw", "out", "output")}, `nft 'insert rule inet fw OUTPUT oifname "br" accept'`},
		{culprit{Drop: at("my fw", "last", "postrouting")}, "nft --handle list chain inet 'my fw' last"},
	} {
		if got, _, _ := strings.Cut(c.remedy([]podLink{{name: "br"}}), "   #"); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func TestOnlyADropOnThePacketsWayWhoseCounterRoseIsBlamed(t *testing.T) {
	before := []string{
		"-P INPUT DROP -c 0 0", "-A INPUT -c 0 0 -j LOOP", "-A LOOP -c 0 0 -j LOOP", "-A LOOP -s 10.0.0.0/8 -c 0 0 -j REJECT",
		"-A FORWARD -c 0 0 -j DROP",
	}
	for risen, want := range []string{"-P INPUT DROP", "", "", "-A LOOP -s 10.0.0.0/8 -j REJECT", ""} {
		after, got := slices.Clone(before), ""
		after[risen] = strings.Replace(after[risen], "-c 0 0", "-c 1 60", 1)
		if c := risenDrop(before, after, "input"); c != nil {
			got = c.text
		}
		if got != want {
			t.Errorf("after %s: got %q, want %q", after[risen], got, want)
		}
	}
}
