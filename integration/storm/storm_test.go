package storm

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"weave-cni/integration/harness"
)

const (
	stormWorkers   = 16
	stormAddresses = 13 // fewer than the workers want
)

// A storm is real processes, killed and frozen at random, on a range that is nearly always full.
// A call that stalls fails the test in Wait.
type storm struct {
	n                                   *harness.Node
	conf                                harness.Config
	calls, kills, freezes, full, placed atomic.Int64
	duplicates                          atomic.Int64
	holders                             sync.Map // from each address that a pod really has, to the pod
}

func TestAStormCausesNoDuplicateLeakOrStall(t *testing.T) {
	n := harness.NewNode(t)
	s := &storm{n: n, conf: harness.Conf(`"ipam": {"ranges": [[{"subnet": "10.32.0.0/28"}], [{"subnet": "fd00::/124"}]]}`)}
	harness.Parallel(stormWorkers, stormWorkers, func(worker int) {
		random := rand.New(rand.NewPCG(*harness.StormSeed, uint64(worker)))
		for s.calls.Load() < *harness.StormCalls && !t.Failed() {
			s.life(random)
		}
	})
	n.Eventually("the kernel has removed the pods", func() bool { return len(n.HostVeths()) == 0 })
	leaks := stormAddresses
	for leaks >= 0 && n.Call("ADD", s.conf, n.NewPod()).Err == nil {
		leaks--
	}
	fmt.Printf("storm of %d calls (seed %d): %d pods placed, %d refused as full, %d killed, %d frozen; %d duplicates, %d leaks\n",
		s.calls.Load(), *harness.StormSeed, s.placed.Load(), s.full.Load(), s.kills.Load(), s.freezes.Load(), s.duplicates.Load(), leaks)
	harness.Equal(t, "duplicates and leaks", fmt.Sprint(s.duplicates.Load(), leaks), "0 0")
	if min(s.kills.Load(), s.freezes.Load(), s.full.Load(), s.placed.Load()) == 0 {
		t.Fatal("the storm was too gentle to prove anything")
	}
}

// life is one pod's, from its namespace's creation to its removal.
func (s *storm) life(random *rand.Rand) {
	p := s.n.NewPod()
	defer p.Unmount()
	added := s.call(random, "ADD", s.conf, p)
	held := p.HeldAddrs() // a killed ADD may have left it some, too
	for _, addr := range held {
		if other, taken := s.holders.LoadOrStore(addr, p); taken {
			s.duplicates.Add(1)
			s.n.T.Errorf("%s and %s both hold %s", p.Name, other.(*harness.Pod).Name, addr)
		}
	}
	if added.Err == nil {
		s.placed.Add(1)
		harness.Equal(s.n.T, "the pod's addresses", fmt.Sprint(held), fmt.Sprint(p.Addrs))
		time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
		s.call(random, "CHECK", s.conf.After(added), p)
	} else {
		s.call(random, "STATUS", s.conf, nil)
	}
	s.release(held, p)
	if random.IntN(3) > 0 {
		s.call(random, "DEL", s.conf, p)
	}
}

func (s *storm) release(addrs []netip.Addr, p *harness.Pod) {
	for _, addr := range addrs {
		s.holders.CompareAndDelete(addr, p)
	}
}

// call fails the test for any error but a full range, or its own kill.
func (s *storm) call(random *rand.Rand, verb string, c harness.Config, p *harness.Pod) *harness.Call {
	s.calls.Add(1)
	o := s.n.Prepare(verb, c, p).Start()
	fate := random.IntN(5)
	if fate < 2 {
		time.Sleep(time.Duration(random.ExpFloat64() * float64(8*time.Millisecond)))
	}
	switch fate {
	case 0:
		s.n.Must(o.Cmd.Process.Kill())
	case 1:
		s.n.Must(o.Cmd.Process.Signal(unix.SIGSTOP))
		s.freezes.Add(1)
		time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
		s.n.Must(o.Cmd.Process.Signal(unix.SIGCONT))
	}
	o.Wait()
	switch {
	case o.Err == nil:
	case fate == 0 && !o.Cmd.ProcessState.Exited():
		s.kills.Add(1)
	default:
		o.Fails(0, "no free address")
		s.full.Add(1)
	}
	return o
}
