//go:build failpoints

package ipam

import (
	"fmt"
	"hash/maphash"
	"iter"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"weave-cni/internal/failpoint"
)

// The scheduler runs the real allocator, one caller at a time, and switches
// between callers at its failpoints. It tries every schedule in which a running
// caller is interrupted, or killed, at most a given number of times.

const (
	watched  = 8   // the addresses of the tiny pools are all below this offset
	maxSteps = 500 // a caller that needs more is waiting for another
)

// A world is one run of a scenario.
type world struct {
	*kernel
	store   *Store
	chunk   *chunk
	held    map[string]Lease // by callers that were told so, and have not let go
	killed  bool
	damaged bool // from the start, so that records may be missing
	// Cached, since only two steps change it.
	records []string
}

type scenario struct {
	name          string
	interruptions int
	setUp         func(*world)
	callers       []func(*world, *Store)
	outcome       func(*world) bool // must hold at the end, if no caller was killed
}

type caller struct {
	resume func() (string, bool)
	stop   func()
	next   string // the step it waits at, or "" once it has ended
	steps  int
	seen   uint64 // a hash of all that it could have read, which decides all that it will do
}

type move struct {
	caller int
	kill   bool
}

type explorer struct {
	scenario
	t       *testing.T
	stores  []*Store
	seed    maphash.Seed
	visited map[string]int // states, and the interruptions that were left in them
	pending [][]move
}

type killed struct{}

func explore(t *testing.T, sc scenario) {
	e := &explorer{scenario: sc, t: t, seed: maphash.MakeSeed(), visited: map[string]int{}, pending: [][]move{nil}}
	dir := tempDir(t)
	for range len(sc.callers) + 1 {
		e.stores = append(e.stores, must(Open(dir, nil)))
	}
	runs := 0
	for ; len(e.pending) > 0; runs++ {
		last := len(e.pending) - 1
		schedule := e.pending[last]
		e.pending = e.pending[:last]
		e.run(schedule)
	}
	t.Logf("%d states in %d runs", len(e.visited), runs)
}

// run replays a schedule and goes on from there, noting each turn not taken.
func (e *explorer) run(schedule []move) {
	w, trace := e.newWorld(), []string{}
	defer func() {
		failpoint.Hook = func(string) {}
		if cause := recover(); cause != nil {
			e.t.Fatalf("violation: %v, after\n%s", cause, strings.Join(trace, "\n"))
		}
	}()
	callers := e.start(w)
	defer func() {
		for _, c := range callers {
			c.stop()
		}
	}()
	left, running := e.interruptions, -1
	for turn := 0; ; turn++ {
		if turn == len(schedule) {
			moves := options(callers, running, left)
			if len(moves) == 0 {
				break
			}
			if !e.firstVisit(w, callers, running, left) {
				return
			}
			for _, other := range moves[1:] {
				e.pending = append(e.pending, append(slices.Clone(schedule), other))
			}
			schedule = append(schedule, moves[0])
		}
		m := schedule[turn]
		if m.kill || (running >= 0 && running != m.caller) {
			left--
		}
		trace = append(trace, fmt.Sprint(m, " ", callers[m.caller].next))
		running = m.caller
		if !e.play(w, callers[m.caller], m.kill) {
			running = -1
		}
		w.checkInvariants()
	}
	e.finish(w)
}

func options(callers []*caller, running, left int) (moves []move) {
	if running >= 0 {
		moves = []move{{caller: running}}
		if left == 0 {
			return moves
		}
		moves = append(moves, move{running, true})
	}
	for i, c := range callers {
		if c.next != "" && i != running {
			moves = append(moves, move{caller: i})
		}
	}
	return moves
}

// play has the caller take one step, and reports whether it has more.
func (e *explorer) play(w *world, c *caller, kill bool) bool {
	if kill {
		c.stop()
		c.next, w.killed = "", true
		return false
	}
	c.steps++
	if c.steps > maxSteps {
		panic("a caller makes no progress")
	}
	step, clock := c.next, w.chunk.clock.Load()
	read := w.describe(step)
	c.next, _ = c.resume()
	if w.chunk.clock.Load() != clock {
		read += fmt.Sprint(clock)
	}
	c.seen = maphash.String(e.seed, fmt.Sprint(c.seen, step, read, c.next))
	if step == "slot.publish" || step == "slot.evict" {
		w.listRecords()
	}
	return c.next != ""
}

func (e *explorer) firstVisit(w *world, callers []*caller, running, left int) bool {
	state := fmt.Sprint(w.describe("map"), w.describe("owner"), w.describe("slot"), w.describe("link"),
		w.chunk.clock.Load(), w.held, w.killed, running)
	for _, c := range callers {
		state += "|"
		if c.next != "" {
			state += fmt.Sprint(c.seen)
		}
	}
	if before, seen := e.visited[state]; seen && before >= left {
		return false
	}
	e.visited[state] = left
	return true
}

func (e *explorer) newWorld() *world {
	failpoint.Hook = func(string) {}
	w := &world{kernel: newKernel(), store: e.stores[len(e.callers)], held: map[string]Lease{}}
	for i, s := range e.stores {
		ids := uint64(i) << 16
		s.witness, s.random = w.kernel, func() uint64 { ids++; return ids }
		w.chunk = must(s.chunk(netip.MustParseAddr("10.0.0.0")))
	}
	for _, entry := range must(os.ReadDir(w.store.leasesDir())) {
		check(e.t, os.RemoveAll(filepath.Join(w.store.leasesDir(), entry.Name())))
	}
	clear(w.chunk.owners[:watched])
	clear(w.chunk.cursors[:])
	w.chunk.words[0].Store(0)
	w.chunk.clock.Store(0)
	w.chunk.rebuilt.Store(0)
	w.chunk.reconciled.Store(1)
	e.setUp(w)
	w.listRecords()
	return w
}

func (e *explorer) start(w *world) (callers []*caller) {
	for i, body := range e.callers {
		resume, stop := iter.Pull(func(yield func(string) bool) {
			defer func() {
				if cause := recover(); cause != nil && cause != (killed{}) {
					panic(cause)
				}
			}()
			var hook func(string)
			hook = func(step string) {
				if !yield(step) {
					panic(killed{})
				}
				failpoint.Hook = hook
			}
			hook("link.start")
			body(w, e.stores[i])
		})
		first, _ := resume()
		callers = append(callers, &caller{resume: resume, stop: stop, next: first})
	}
	return callers
}

// describe returns the shared state that a step can read.
func (w *world) describe(step string) string {
	switch kind, _, _ := strings.Cut(step, "."); kind {
	case "map":
		return fmt.Sprint(w.chunk.words[0].Load())
	case "owner":
		return fmt.Sprint(w.chunk.owners[:watched])
	case "link":
		return fmt.Sprint(w.alive, len(w.onLinks), w.made)
	}
	return strings.Join(w.records, " ")
}

func (w *world) listRecords() {
	w.records = nil
	for _, dir := range must(os.ReadDir(w.store.leasesDir())) {
		if !strings.HasPrefix(dir.Name(), draftPrefix) {
			for _, file := range must(os.ReadDir(filepath.Join(w.store.leasesDir(), dir.Name()))) {
				w.records = append(w.records, file.Name())
			}
		}
	}
}

func (w *world) checkInvariants() {
	for at := range uint16(watched) {
		id := owner(w.chunk.owners[at].Load())
		if !id.free() && w.chunk.words[0].Load()&bit(at) == 0 {
			panic("a held address has a clear bit")
		}
		if id.leased() && !w.damaged && !slices.Contains(w.records, fmt.Sprintf("%x", uint64(id))) {
			panic("a leased address has no record")
		}
	}
	holders := map[netip.Addr]Attachment{}
	for _, lease := range w.held {
		for _, addr := range lease.Addrs {
			if other, taken := holders[addr]; taken && other != lease.Attachment {
				panic("two containers hold one address")
			}
			holders[addr] = lease.Attachment
			if !owner(w.chunk.owners[offsetOf(addr)].Load()).leased() {
				panic("a live container's address is free")
			}
		}
	}
}

// finish checks the outcome, and that the whole pool comes back once every container is gone.
func (e *explorer) finish(w *world) {
	failpoint.Hook = func(string) {}
	if !w.killed && !e.outcome(w) {
		panic(fmt.Sprint("the wrong outcome: ", w.held))
	}
	if w.damaged {
		must(0, w.store.Reclaim())
	}
	if problems := must(w.store.Verify()); len(problems) > 0 {
		panic(problems)
	}
	clear(w.alive)
	clear(w.onLinks)
	for _, container := range []string{"a", "b", "c"} {
		must(0, w.store.Release(attachment(container)))
	}
	for _, container := range []string{"first", "second"} {
		must(w.store.Acquire(request(container, tiny+","+second)))
	}
}
