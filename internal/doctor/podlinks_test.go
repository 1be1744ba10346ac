package doctor

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"weave-cni/internal/nftrace"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

func TestThePodsPrefixesHoldNoOtherMachine(t *testing.T) {
	routes := []netutil.Route{{Gateway: netip.MustParseAddr("10.7.0.1")}}
	for _, c := range []struct {
		subnet, first, last string
		isGateway           bool
		want                string
	}{
		{"10.7.0.0/24", "10.7.0.100", "10.7.0.254", true, "[10.7.0.100/30 10.7.0.104/29 10.7.0.112/28 10.7.0.128/25]"},
		{"10.7.0.0/24", "10.7.0.1", "10.7.0.4", false, "[10.7.0.1/32 10.7.0.2/31 10.7.0.4/32]"},
		{"fd00::/64", "fd00::100", "fd00::1ff", false, "[fd00::100/120]"},
		{"10.8.0.0/24", "10.8.0.1", "10.8.0.254", true, "[10.8.0.0/24]"},
		{"10.8.0.0/24", "10.8.0.1", "10.8.0.254", false, "[]"},
		{"10.7.0.0/24", "10.7.0.1", "10.7.0.254", true, "[]"},
	} {
		r := ipam.Range{Subnet: netip.MustParsePrefix(c.subnet), First: netip.MustParseAddr(c.first), Last: netip.MustParseAddr(c.last)}
		if got := fmt.Sprint(podPrefixes([]ipam.Range{r}, c.isGateway, routes)); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestARemedyForASharedBridgeMatchesThePodsAddresses(t *testing.T) {
	at := func(family, table, hook string) nftrace.Drop {
		return nftrace.Drop{Family: family, Table: table, BaseChain: "C", Hook: hook}
	}
	ufw := []string{"-A ufw-before-input -j ufw-user-input", "-A ufw-before-forward -j ufw-user-forward"}
	link := podLink{"br", true, []netip.Prefix{netip.MustParsePrefix("10.0.0.0/25"), netip.MustParsePrefix("fd00::/120")}}
	const trust = "--zone=trusted --add-source=10.0.0.0/25 --add-source=fd00::/120"
	for _, c := range []struct {
		culprit
		want string
	}{
		{culprit{Drop: at("inet", "firewalld", "input")}, "firewall-cmd " + trust + " && firewall-cmd --permanent " + trust},
		{
			culprit{at("ip", "filter", "forward"), "iptables", "-P FORWARD DROP", ufw},
			"ufw route prepend allow in on br from 10.0.0.0/25 && ufw route prepend allow in on br from fd00::/120",
		},
		{culprit{at("", "filter", "input"), "ip6tables-legacy", "", nil}, "ip6tables-legacy -I C -i br -s fd00::/120 -j ACCEPT"},
		{culprit{Drop: at("ip", "fw", "output")}, `nft 'insert rule ip fw C oifname "br" ip daddr { 10.0.0.0/25 } accept'`},
	} {
		if got, _, _ := strings.Cut(c.remedy([]podLink{link}), "   #"); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
		if got := c.remedy([]podLink{{name: "br", shared: true}}); strings.Count(got, unknownRange) < 2 {
			t.Errorf("want a placeholder and its meaning in %s", got)
		}
	}
}
