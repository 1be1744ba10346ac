package node

import (
	"fmt"
	"net/netip"
	"testing"

	"weave-cni/internal/node/grant"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

func prefixes(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

func TestARepairCoversTheGatewaysOfRunningPods(t *testing.T) {
	veth := func(network, gateway string, up bool) HostVeth {
		return HostVeth{netutil.Link{Up: up}, Label{Segment: Segment{Network: network, Masquerade: true, Gateways: prefixes(gateway)}}}
	}
	current := Segment{Network: "a", Gateways: prefixes("10.32.0.1/12"), Blocks: prefixes("10.32.0.0/26")}
	got := ""
	for _, s := range segmentsInUse(current, []HostVeth{
		veth("a", "10.32.0.1/12", true),
		veth("a", "10.1.0.1/24", true), // an earlier range, which takes the network's current ipMasq
		veth("a", "10.1.0.1/24", true),
		veth("b", "10.2.0.1/24", true),
		veth("b", "10.3.0.1/24", false), // still being attached
		veth("a", "10.32.1.1/12", true), // may be another node's gateway by now
	}) {
		got += fmt.Sprintln(s.Network, s.Gateways, s.Masquerade)
	}
	if want := "a [10.32.0.1/12] false\na [10.1.0.1/24] false\nb [10.2.0.1/24] true\n"; got != want {
		t.Fatalf("got\n%swant\n%s", got, want)
	}
}

func TestOnlyAPoolInTheClustersRangeHasBlocks(t *testing.T) {
	pools, err := ipam.ParsePools("10.32.0.0/12,fd00::/64")
	if err != nil {
		t.Fatal(err)
	}
	var s Segment
	s.SetPools(pools, grant.Grant{{Gateway: netip.MustParsePrefix("10.32.0.1/12"), Blocks: prefixes("10.32.0.0/26")}})
	got := fmt.Sprint(s.Gateways, s.Blocks, s.inClusterRange(s.Gateways[0]), s.inClusterRange(s.Gateways[1]))
	if got != "[10.32.0.1/12 fd00::1/64] [10.32.0.0/26] true false" {
		t.Fatal(got)
	}
}

func TestOnlyUnwantedInboundChainsAreOutdated(t *testing.T) {
	s := Segment{Bridge: "weave", Gateways: prefixes("10.32.0.1/12")}
	table := netutil.Table{Lines: []string{"-N KUBE-POSTROUTING", "-N " + s.masqueradeChains()[0].Name}}
	for _, c := range s.PeerChains([]string{UnicastTunnel}, true) {
		table.Lines = append(table.Lines, "-N "+c.Name)
	}
	got := ""
	for _, c := range ChainsIn(table) {
		got += fmt.Sprintln(c.Parent, Outdated(c, s.PeerChains([]string{UnicastTunnel}, false)))
	}
	if want := "POSTROUTING false\nFORWARD false\nPOSTROUTING false\nPOSTROUTING true\n"; got != want {
		t.Fatalf("got\n%swant\n%s", got, want)
	}
}
