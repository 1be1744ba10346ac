package node

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

// Pods outlive upgrades, so this must pass unchanged in every later release.
func TestVersion1NamesNeverChange(t *testing.T) {
	const text = "weave-cni/1 weave 4f1c eth0 weave 0a1b2c3d h-m 10.32.0.1/12 fd00:32::1/64"
	label, ok := parseLabel(text)
	if !ok || label.String() != text || !label.Hairpin || label.IsGateway || !label.Masquerade {
		t.Fatalf("the label reads as %+v", label)
	}
	a := label.Attachment()
	got := fmt.Sprintln(hostVethName(a), hostVethMAC(a), StoreTag("/run/weave/"), addressGuard("weave", label.Gateways[1].Addr()),
		macGuard("weave", hostVethMAC(a)), label.forwardChains(label.Bridge)[0].Name, label.masqueradeChains()[0].Name,
		Identify(strings.Repeat("n", 57), "", "").Network)
	const want = "vethwepls8folhf fe:7c:4d:d6:ba:8f e7f4ebde weave-fd00_32__1 weave-mac-fe7c4dd6ba8f " +
		"WEAVE-FWD-775E432BB7FF WEAVE-NAT-336A913DCC36 nnnnnnnnnnnnnnnnnnnnnnn~804de3e938085bdf19666277a7a3c1c7\n"
	if got != want {
		t.Fatalf("the names are\n%swant\n%s", got, want)
	}
}

func TestTheLongestLabelKeepsAGatewayOfEachFamily(t *testing.T) {
	long := strings.Repeat("x", 255)
	a := Identify(long, long, long[:15])
	v4, v6 := netip.MustParsePrefix("255.255.255.253/30"), netip.MustParsePrefix("fdff:ffff:ffff:ffff:ffff:ffff:ffff:fffd/126")
	label := Label{ContainerID: a.ContainerID, IfName: a.IfName, Store: StoreTag("/"), PickedMAC: true, Segment: Segment{
		Network: a.Network, Bridge: long[:15], Gateways: []netip.Prefix{v6, v4, v6},
	}}
	read, _ := parseLabel(label.String())
	if len(label.String()) > maxLabelLength || len(read.Gateways) != 2 || read.Attachment() != a || !read.PickedMAC {
		t.Fatalf("%q reads as %+v", label, read)
	}
}

func TestOnlyGuardsOfTheVethsBridgeAreAddresses(t *testing.T) {
	var p HostVeth
	p.Label.Bridge = "br-1"
	p.AltNames = []string{"br-1-mac-020000000001", "br-1-10.0.0.2", "10.0.0.3", "other-10.0.0.4", "br-1-fd00__2"}
	if got := fmt.Sprint(p.Addrs()); got != "[10.0.0.2 fd00::2]" {
		t.Fatal(got)
	}
}
