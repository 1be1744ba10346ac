package ipam

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"weave-cni/internal/failpoint"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tempDir is in memory where it can be, like /run.
func tempDir(t testing.TB) string {
	dir, err := os.MkdirTemp("/dev/shm", "weave-cni-")
	if err != nil {
		return filepath.Join(t.TempDir(), "store")
	}
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	return dir
}

// open returns a store that must be consistent when the test ends.
func open(t testing.TB, dir string, w Witness) *Store {
	s := must(Open(dir, w))
	t.Cleanup(func() {
		check(t, s.Close()) // and so look at the files again
		if problems, err := s.Verify(); len(problems) > 0 || err != nil {
			t.Errorf("the store is inconsistent: %v %v", problems, err)
		}
		check(t, s.Close())
	})
	return s
}

func attachment(container string) Attachment {
	return Attachment{Network: "net", ContainerID: container, IfName: "eth0"}
}

func request(container, ranges string, want ...string) Request {
	req := Request{Holder: Holder{Attachment: attachment(container)}, Pools: must(ParsePools(ranges))}
	for _, addr := range want {
		req.Want = append(req.Want, netip.MustParseAddr(addr))
	}
	return req
}

func acquire(t testing.TB, s *Store, req Request) string {
	t.Helper()
	lease, err := s.Acquire(req)
	check(t, err)
	return lease.Addrs[0].String()
}

// A kernel is a Witness whose links a test makes and deletes.
type kernel struct {
	alive   map[Link]bool
	onLinks map[Link]Lease
	made    int
}

func newKernel() *kernel { return &kernel{alive: map[Link]bool{}, onLinks: map[Link]Lease{}} }

func (k *kernel) withLink(req Request) Request {
	k.made++
	req.Link = Link{Name: "veth", Index: k.made, Namespace: 1}
	k.alive[req.Link] = true
	return req
}

// attach takes a lease the way weave-net does.
func (k *kernel) attach(s *Store, req Request) (Lease, error) {
	req = k.withLink(req)
	lease, err := s.Acquire(req)
	if err != nil {
		k.remove(req.Link)
	} else {
		k.onLinks[req.Link] = lease
	}
	return lease, err
}

func (k *kernel) remove(link Link) {
	delete(k.alive, link)
	delete(k.onLinks, link)
}

func (k *kernel) State(link Link) (LinkState, error) {
	failpoint.Step("link.state")
	switch {
	case link.Namespace != 1:
		return LinkUnknown, nil
	case k.alive[link]:
		return LinkAlive, nil
	}
	return LinkGone, nil
}

func (k *kernel) Survey() (leases []Lease, _ []Range, _ error) {
	failpoint.Step("link.list")
	for index := range k.made {
		if lease, ok := k.onLinks[Link{Name: "veth", Index: index + 1, Namespace: 1}]; ok {
			leases = append(leases, lease)
		}
	}
	return leases, nil, nil
}
