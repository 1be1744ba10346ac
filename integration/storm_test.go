package integration

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

var (
	stormCalls = flag.Int64("storm.calls", 1500, "how many calls the storm makes")
	stormSeed  = flag.Uint64("storm.seed", 1, "the seed of the storm's choices")
)

const (
	stormWorkers   = 16
	stormAddresses = 13 // fewer than the workers want
)

// A storm is real processes, killed and frozen at random, on a range that is nearly always full.
// A call that stalls fails the test in wait.
type storm struct {
	n                                   *node
	conf                                config
	calls, kills, freezes, full, placed atomic.Int64
	duplicates                          atomic.Int64
	holders                             sync.Map // from each address that a pod really has, to the pod
}

func TestAStormCausesNoDuplicateLeakOrStall(t *testing.T) {
	n := newNode(t)
	s := &storm{n: n, conf: conf(`"ipam": {"ranges": [[{"subnet": "10.32.0.0/28"}], [{"subnet": "fd00::/124"}]]}`)}
	parallel(stormWorkers, stormWorkers, func(worker int) {
		random := rand.New(rand.NewPCG(*stormSeed, uint64(worker)))
		for s.calls.Load() < *stormCalls && !t.Failed() {
			s.life(random)
		}
	})
	n.eventually("the kernel has removed the pods", func() bool { return len(n.ports()) == 0 })
	leaks := stormAddresses
	for leaks >= 0 && n.call("ADD", s.conf, n.newPod()).err == nil {
		leaks--
	}
	fmt.Printf("storm of %d calls (seed %d): %d pods placed, %d refused as full, %d killed, %d frozen; %d duplicates, %d leaks\n",
		s.calls.Load(), *stormSeed, s.placed.Load(), s.full.Load(), s.kills.Load(), s.freezes.Load(), s.duplicates.Load(), leaks)
	equal(t, "duplicates and leaks", fmt.Sprint(s.duplicates.Load(), leaks), "0 0")
	if min(s.kills.Load(), s.freezes.Load(), s.full.Load(), s.placed.Load()) == 0 {
		t.Fatal("the storm was too gentle to prove anything")
	}
}

// life is one pod's, from its namespace's creation to its removal.
func (s *storm) life(random *rand.Rand) {
	p := s.n.newPod()
	defer p.unmount()
	added := s.call(random, "ADD", s.conf, p)
	held := p.held() // a killed ADD may have left it some, too
	for _, addr := range held {
		if other, taken := s.holders.LoadOrStore(addr, p); taken {
			s.duplicates.Add(1)
			s.n.t.Errorf("%s and %s both hold %s", p.name, other.(*pod).name, addr)
		}
	}
	if added.err == nil {
		s.placed.Add(1)
		equal(s.n.t, "the pod's addresses", fmt.Sprint(held), fmt.Sprint(p.addrs))
		time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
		s.call(random, "CHECK", s.conf.after(added), p)
	} else {
		s.call(random, "STATUS", s.conf, nil)
	}
	s.forget(held, p)
	if random.IntN(3) > 0 {
		s.call(random, "DEL", s.conf, p)
	}
}

func (s *storm) forget(addrs []netip.Addr, p *pod) {
	for _, addr := range addrs {
		s.holders.CompareAndDelete(addr, p)
	}
}

// call fails the test for any error but a full range, or its own kill.
func (s *storm) call(random *rand.Rand, verb string, c config, p *pod) *outcome {
	s.calls.Add(1)
	o := s.n.prepare(verb, c, p).start()
	fate := random.IntN(5)
	if fate < 2 {
		time.Sleep(time.Duration(random.ExpFloat64() * float64(8*time.Millisecond)))
	}
	switch fate {
	case 0:
		s.n.must(o.cmd.Process.Kill())
	case 1:
		s.n.must(o.cmd.Process.Signal(unix.SIGSTOP))
		s.freezes.Add(1)
		time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
		s.n.must(o.cmd.Process.Signal(unix.SIGCONT))
	}
	switch o.wait(); {
	case o.err == nil:
	case fate == 0 && !o.cmd.ProcessState.Exited():
		s.kills.Add(1)
	default:
		o.fails(0, "no free address")
		s.full.Add(1)
	}
	return o
}
