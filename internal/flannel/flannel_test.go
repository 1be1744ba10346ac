package flannel

import (
	"slices"
	"testing"

	"weave-cni/netutil"
)

func TestOnlyItsOwnLinksAreFlannels(t *testing.T) {
	links := []netutil.Link{{Name: "eth0"}, {Name: "flannel.1"}, {Name: "flannel.10"}, {Name: "cni0"}, {Name: "flannel-wg"}}
	if got := Links(links); len(got) != 2 || got[0].Name != "flannel.1" || got[1].Name != "flannel-wg" || links[0].Name != "eth0" {
		t.Errorf("got %v of %v", got, links)
	}
}

func TestItsChainsGoAfterTheJumpsToThemAndNoOthers(t *testing.T) {
	table := netutil.Table{Lines: []string{
		"-P FORWARD ACCEPT", "-N FLANNEL-FWD", "-N FLANNEL-FWD-MINE", "-N KUBE-FORWARD",
		"-A FORWARD -j KUBE-FORWARD", "-A FORWARD -j FLANNEL-FWD-MINE",
		`-A FORWARD -m comment --comment "flanneld forward" -j FLANNEL-FWD`,
		`-A FLANNEL-FWD -s 10.244.0.0/16 -m comment --comment "flanneld forward" -j ACCEPT`,
	}}
	want := []string{`-D FORWARD -m comment --comment "flanneld forward" -j FLANNEL-FWD`, "-F FLANNEL-FWD", "-X FLANNEL-FWD"}
	if got := RemovalCommands(table); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
