package inventory

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"testing"

	"weave-cni/internal/cniconf"
)

func TestOnlyOurAllocatorsDataDirsAreListed(t *testing.T) {
	var plugins []cniconf.Object
	err := json.Unmarshal([]byte(`[
		{"type": "weave-net", "ipam": {"dataDir": "/a"}}, {"type": "macvlan", "ipam": {"type": "weave-ipam", "dataDir": "/b"}},
		{"type": "weave-net", "ipam": {"type": "host-local", "dataDir": "/c"}}, {"type": "bridge", "ipam": {"dataDir": "/d"}},
		{"type": "weave-net"}]`), &plugins)
	inv := Inventory{Configs: []cniconf.Config{{Plugins: plugins}}}
	if got := fmt.Sprint(inv.DataDirs()); err != nil || got != "[/a /b /run/weave]" {
		t.Fatal(got, err)
	}
}

func TestALeaseDescribesItsOwnHostVethAndNoOther(t *testing.T) {
	attachment := func(container, addr, state, mac string, link int) Attachment {
		return Attachment{Container: container, Addresses: []netip.Addr{netip.MustParseAddr(addr)}, State: state, MAC: mac, linkIndex: link}
	}
	linked := []Attachment{
		attachment("delegated", "10.0.0.9", Attached, "a", 1),
		attachment("veth-just-deleted", "10.0.0.2", Attached, "b", 2),
		attachment("attached-again", "10.0.0.3", Attached, "c", 3),
		attachment("just-ended", "10.0.0.4", Attached, "d", 4),
	}
	leased := []Attachment{
		attachment("veth-just-deleted", "10.0.0.2", Detached, "", 2),
		attachment("attached-again", "10.0.0.8", Leaked, "", 30),
		attachment("just-ended", "10.0.0.4", ended, "", 4),
		attachment("macvlan", "10.0.0.1", Lent, "e", 0),
	}
	got := ""
	for _, a := range merge(linked, leased) {
		got += fmt.Sprintf("%s %s %s; ", a.Container, a.State, a.MAC)
	}
	if want := "macvlan lent e; veth-just-deleted detached b; attached-again attached c; delegated attached a; "; got != want {
		t.Fatalf("got %s\nwant %s", got, want)
	}
}
