package agent

import (
	"context"
	"maps"
	"net/netip"
	"sync"
	"time"

	"weave-cni/netutil"
)

// forgetter is the task that deletes the tracked connections of vacated addresses, which the next
// holder could carry on. It reads all connections to find them, so policy does not wait for it.
type forgetter struct {
	*agent
	pace pace

	mutex   sync.Mutex
	pending map[netip.Addr]int // how often each has been asked for
	awaited bool               // a port is held back meanwhile
}

// forget must come after the tables have stopped trusting the addresses, or new connections could follow.
func (f *forgetter) forget(addrs []netip.Addr) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	for _, addr := range addrs {
		f.pending[addr]++
	}
	if len(addrs) > 0 {
		f.tasks.nudge(flowsTask)
	}
}

// cancel is for when no port is held back, so that the connections may be the next holder's.
func (f *forgetter) cancel() {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	clear(f.pending)
}

// await reports whether the address has yet to be forgotten. If so, that is done at once, and policy is compiled again.
func (f *forgetter) await(addr netip.Addr) bool {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.pending[addr] == 0 {
		return false
	}
	f.awaited = true
	f.tasks.nudge(flowsTask)
	return true
}

func (f *forgetter) sync(context.Context) error {
	f.mutex.Lock()
	batch, awaited := maps.Clone(f.pending), f.awaited
	f.mutex.Unlock()
	if len(batch) == 0 {
		return nil
	}
	if left := f.pace.left(); left > 0 && !awaited {
		f.tasks.queue.AddAfter(flowsTask, left)
		return nil
	}
	start := time.Now()
	if err := netutil.ForgetFlows(func(addr netip.Addr) bool { return batch[addr] > 0 }); err != nil {
		return because("PolicyFailed", err)
	}
	f.pace.rest(start, 9)
	f.mutex.Lock()
	defer f.mutex.Unlock()
	maps.DeleteFunc(f.pending, func(addr netip.Addr, asked int) bool { return asked == batch[addr] })
	if f.awaited {
		f.awaited = false
		f.enforcer.recompile()
	}
	return nil
}
