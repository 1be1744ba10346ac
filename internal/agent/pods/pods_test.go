package pods

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"

	"weave-cni/internal/node"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

func TestASnapshotDropsDeadLeasesAndCallsNoLeasedPodForeign(t *testing.T) {
	addr := func(last byte) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, last}) }
	lease := func(last byte, index int) ipam.Lease {
		return ipam.Lease{Addrs: []netip.Addr{addr(last)}, Holder: ipam.Holder{Link: ipam.Link{Index: index}}}
	}
	const listed, createdSince, gone = 1, 2, 3
	s := &Snapshot{
		HostVeths: []node.HostVeth{
			{Link: netutil.Link{Index: listed}},
			{Link: netutil.Link{Index: 9, AltNames: []string{"weave-10.0.0.9"}}, Label: node.Label{Segment: node.Segment{Bridge: "weave"}}},
		},
		Leases:  []ipam.Lease{lease(1, listed), lease(2, createdSince), lease(3, gone), lease(4, 0)},
		Foreign: map[netip.Addr]netutil.Link{addr(2): {}, addr(3): {}, addr(4): {}},
	}
	s.reconcileLeases(func(link ipam.Link) bool { return link.Index != createdSince })
	if got := fmt.Sprint(s.Leased()); got != "map[10.0.0.1:true 10.0.0.2:true 10.0.0.4:true 10.0.0.9:true]" {
		t.Errorf("leased are %s", got)
	}
	if _, foreign := s.Foreign[addr(3)]; !foreign || len(s.Foreign) != 1 {
		t.Errorf("foreign are %v", s.Foreign)
	}
}

func TestOnlyUnreadableLinksWithdrawTheLastSnapshot(t *testing.T) {
	read, failure := &Snapshot{Leases: make([]ipam.Lease, 1)}, error(nil)
	w := &Watcher{read: func() (*Snapshot, error) { return read, failure }}
	if s, err := w.Refresh(); s == nil || s.LeasesUnknown || err != nil {
		t.Fatalf("the snapshot is %v, and the error %v", s, err)
	}
	read, failure = &Snapshot{}, errors.New("the store is unreadable")
	if s, err := w.Refresh(); s == nil || !s.LeasesUnknown || len(s.Leases) != 1 || err == nil {
		t.Fatalf("without the store the snapshot is %v, and the error %v", s, err)
	}
	read = nil
	if _, err := w.Refresh(); w.Load() != nil || err == nil {
		t.Errorf("without the links the snapshot is %v, and the error %v", w.Load(), err)
	}
}
