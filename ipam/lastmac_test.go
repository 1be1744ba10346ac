package ipam

import (
	"net"
	"os"
	"testing"
)

const macA, macB = "02:00:00:00:00:0a", "02:00:00:00:00:0b"

// A succession is the holders of the same addresses, one after the other.
type succession struct {
	*testing.T
	*Store
	kernel *kernel
}

func (s succession) attach(ranges string) Lease {
	req := request("holder", ranges)
	for _, pool := range req.Pools {
		req.Want = append(req.Want, pool[0].Gateway.Next())
	}
	lease, err := s.kernel.attach(s.Store, req)
	check(s, err)
	return lease
}

// hold takes a lease and ends it, with a note unless mac is empty.
func (s succession) hold(ranges, mac string) {
	lease := s.attach(ranges)
	s.kernel.remove(lease.Link)
	parsed, _ := net.ParseMAC(mac)
	check(s, s.ReleaseFrom(lease.Attachment, lease.Link, parsed))
}

func TestTheLastMACIsKnownOnlyIfNoOtherCanBeCached(t *testing.T) {
	const v4, v6, both = "10.0.0.0/30", "fd00::/126", "10.0.0.0/30,fd00::/126"
	for name, c := range map[string]struct {
		before func(succession)
		want   string
	}{
		"no holder":                {func(succession) {}, ""},
		"one holder":               {func(s succession) { s.hold(both, macA) }, macA},
		"two holders":              {func(s succession) { s.hold(both, macA); s.hold(both, macB) }, macB},
		"one address is fresh":     {func(s succession) { s.hold(v6, macA) }, macA},
		"a holder for each":        {func(s succession) { s.hold(v4, macA); s.hold(v6, macB) }, ""},
		"a later one left no note": {func(s succession) { s.hold(both, macA); s.hold(v6, "") }, ""},
		"the maps were replaced": {func(s succession) {
			s.hold(both, macA)
			check(s, s.Close())
			check(s, os.RemoveAll(s.mapsDir()))
			s.hold(both, "") // and so leaves the same nonces
		}, ""},
		"the notes are damaged": {func(s succession) {
			s.hold(both, macA)
			check(s, os.WriteFile(s.notesPath(), make([]byte, 1<<20), 0o600))
		}, ""},
		"the MAC is another link's": {func(s succession) {
			lease := s.attach(both)
			s.kernel.remove(lease.Link)
			check(s, s.ReleaseFrom(lease.Attachment, Link{Name: "earlier"}, must(net.ParseMAC(macA))))
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			k := newKernel()
			s := succession{t, open(t, tempDir(t), k), k}
			c.before(s)
			if got := must(s.LastMAC(s.attach(both).Attachment)).String(); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestASweepAfterAnotherHolderDoesNotClaimItsNonce(t *testing.T) {
	const at, first, second = 7, tagLinked | 1, tagLinked | 2
	b := new(bitmap)
	take := func(id owner) {
		if nonce, ok := b.reserve(at, true); !ok || !b.commit(at, nonce, id) {
			t.Fatal("the address is not free")
		}
	}
	take(first)
	left := b.giveBack(at, first)
	if left != b.loadOwner(at) {
		t.Fatalf("it left %d, and says %d", b.loadOwner(at), left)
	}
	take(second)
	b.swapOwner(at, second, b.newNonce()) // which is killed before its sweep
	if _, successor := b.sweepAfter(at, left); successor == b.loadOwner(at) {
		t.Error("the first holder takes the second's nonce for its own")
	}
	if left := b.giveBack(at, first); left.free() {
		t.Errorf("a second giveBack says that it left %d", left)
	}
}
