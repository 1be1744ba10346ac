package datapath

import (
	"net/netip"
	"testing"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/multicast"
	"weave-cni/internal/netwatch"
)

func (r *rig) join(group string) cluster.MAC {
	r.reports.Set("peer", cluster.Members{Groups: map[string][]netip.Addr{"shop": {addr(group)}}}.Report())
	return cluster.GroupMAC(addr(group))
}

func TestAJoinMakesNeitherANewStateNorANewReadingOfTheRoutes(t *testing.T) {
	r := newRig()
	status, state, group := r.run(t), r.applied, r.join("239.1.1.1")
	if r.run(t) != status || r.applied != state || !r.planned.Tunnels[multicast.Clear].Entries.Has(group, addr("192.0.2.2")) {
		t.Fatalf("the state is the same: %t; the plan is %+v", r.applied == state, r.planned)
	}
	var k kernel
	k.watched.Store(&watched{links: devices})
	k.groups.wanted.Store(r.planned)
	for _, c := range []struct {
		to              string
		added, damaging bool
	}{{"192.0.2.2", true, false}, {"192.0.2.9", false, false}, {"192.0.2.2", false, true}, {"192.0.2.9", true, true}} {
		change := netwatch.Change{Object: netwatch.Neighbour, Link: devices.vxlan.Flood, MAC: group, Addr: addr(c.to), Added: c.added}
		if k.noteChange(change) != c.damaging {
			t.Errorf("%+v", c)
		}
	}
}

func TestWithMulticastOffTheFloodDeviceHasNoEntry(t *testing.T) {
	r := newRig()
	r.config.Multicast.Mode = config.MulticastOff
	r.join("239.1.1.1")
	for n := range wantedEntries(&r.run(t).State, devices).neighbours {
		if n.Link != devices.vxlan.Unicast {
			t.Errorf("there is %+v", n)
		}
	}
	if entries := r.planned.Tunnels[multicast.Clear].Entries; len(entries) > 0 {
		t.Errorf("there are %v", entries)
	}
}
