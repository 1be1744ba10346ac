package plugin

import (
	"net"
	"testing"

	"weave-cni/internal/node"
	"weave-cni/netutil"
)

func TestOnlyAMACThatWePickedAndThatNeverChangedIsHandedOn(t *testing.T) {
	const given, other = "02:00:00:00:00:0a", "02:00:00:00:00:0b"
	inPod := func(name, mac string) []resultInterface {
		return []resultInterface{{Name: "eth0", MAC: given}, {Name: name, MAC: mac, Sandbox: "/run/netns/pod"}}
	}
	for name, c := range map[string]struct {
		picked     bool
		current    string
		interfaces []resultInterface
		want       string
	}{
		"unchanged":                   {true, given, inPod("eth0", given), given},
		"in upper case":               {true, given, inPod("eth0", "02:00:00:00:00:0A"), given},
		"requested":                   {false, given, inPod("eth0", given), ""},
		"changed by the pod":          {true, other, inPod("eth0", given), ""},
		"changed by a plugin":         {true, other, inPod("eth0", other), ""},
		"changed by a plugin, undone": {true, given, inPod("eth0", other), ""},
		"another interface's result":  {true, given, inPod("eth1", given), ""},
		"no result":                   {true, given, nil, ""},
		"no namespace":                {true, "", inPod("eth0", given), ""},
	} {
		veth := node.HostVeth{
			Link:  netutil.Link{AltNames: []string{"weave-mac-02000000000a"}},
			Label: node.Label{Segment: node.Segment{Bridge: "weave"}, IfName: "eth0", PickedMAC: c.picked},
		}
		current, _ := net.ParseMAC(c.current)
		if got := macToHandOn(veth, current, result{interfaces: c.interfaces}).String(); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
