package grant

import (
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
)

func TestTheAnnotationIsReadAsPeopleTypeIt(t *testing.T) {
	const both = "[10.47.0.5 fd00::f:5]"
	for text, want := range map[string]string{
		"10.47.0.5,fd00::f:5": both, " FD00::F:5, 10.47.0.5,\r\n": both, `["10.47.0.5/12", "fd00::f:5/64"]` + "\n": both,
		"10.47.0.5\nfd00::f:5\n": both, "::ffff:10.47.0.5 10.47.0.5": "[10.47.0.5]", "[fd00::f:5]": "[fd00::f:5]", " ": "[]", "[]": "[]",
	} {
		if addrs, err := ParseFixed(text); fmt.Sprint(addrs) != want || err != nil {
			t.Errorf("%q gives %v, %v", text, addrs, err)
		}
	}
}

func TestABadAnnotationIsRefusedWhole(t *testing.T) {
	for text, want := range map[string]string{
		"10.47.0.5,10.47.0.6": "two addresses of one family", "10.47.0.5,vm": `"vm" is no address`, "10.47.0": "is no address",
		"10.47.0.5/33": "is no address", "10.47.0.5:80": "is no address", "fe80::1%eth0": "is no address",
	} {
		if addrs, err := ParseFixed(text); addrs != nil || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q gives %v, %v", text, addrs, err)
		}
	}
}

const withFixed = `weave-grant 1
gateway 10.32.0.1/12
fixed-range 10.47.0.0/16
fixed 10.47.0.5 a/vm 1234
taken 10.47.0.6 the Pod a/db on node2
end
`

func TestFixedAddressesAreStoredAsLines(t *testing.T) {
	want := Grant{{Gateway: netip.MustParsePrefix("10.32.0.1/12"), FixedRange: netip.MustParsePrefix("10.47.0.0/16"), Fixed: []Fixed{
		{Addr: netip.MustParseAddr("10.47.0.5"), Pod: "a/vm", UID: "1234"},
		{Addr: netip.MustParseAddr("10.47.0.6"), Holder: "the Pod a/db on node2"},
	}}}
	if g, err := parse(withFixed); !reflect.DeepEqual(g, want) || want.String() != withFixed || err != nil {
		t.Errorf("it reads %+v, %v, and writes %s", []Share(g), err, want)
	}
	for _, change := range [][2]string{{"10.47.0.0/16", "10.48.0.0/16"}, {"10.47.0.5", "10.48.0.5"}, {"10.47.0.6", "nobody"}} {
		if _, err := parse(strings.Replace(withFixed, change[0], change[1], 1)); err == nil {
			t.Errorf("a line may have %s", change[1])
		}
	}
}

func TestOnlyAGrantedFixedAddressIsABlock(t *testing.T) {
	g, _ := parse(withFixed)
	g[0].Fixed[1].Holder += "\nblock 10.47.0.0/26" // another node wrote that name
	g, err := parse(g.String())
	for addr, want := range map[string]string{"10.47.0.5": "10.47.0.5/32", "10.47.0.6": "invalid Prefix", "10.47.0.7": "invalid Prefix"} {
		if got := g.Block(netip.MustParseAddr(addr)).String(); got != want || err != nil {
			t.Errorf("%s is in %s; %v", addr, got, err)
		}
	}
}
