//go:build failpoints

package ipam

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"weave-cni/internal/failpoint"
)

var deeper = flag.Int("deeper", 0, "allow this many more interruptions in each schedule")

// One address each: 10.0.0.2 and 10.0.0.6.
const tiny, second = "10.0.0.0/30", "10.0.0.4/30"

type callers = []func(*world, *Store)

func (w *world) note(name string, lease Lease, err error) {
	if err == nil {
		w.held[name] = lease
	} else if !errors.Is(err, ErrFull) && !errors.Is(err, ErrInUse) {
		panic(err)
	}
}

// lease is weave-ipam's ADD, for an address from each range. Its lease is noted under name, if that is not empty.
func lease(name, container string, ranges ...string) func(*world, *Store) {
	return func(w *world, s *Store) {
		req := request(container, ranges[0])
		for _, more := range ranges[1:] {
			req.Pools = append(req.Pools, must(ParsePools(more))...)
		}
		lease, err := s.Acquire(req)
		if name != "" {
			w.note(name, lease, err)
		}
	}
}

// add is weave-net's ADD. The kernel lets an attachment have one link at a time.
func add(container string) func(*world, *Store) {
	return func(w *world, s *Store) {
		if _, attached := w.held[container]; attached {
			return
		}
		req := w.withLink(request(container, tiny))
		lease, err := s.Acquire(req)
		failpoint.Step("link.guard")
		w.note(container, lease, err)
		if err != nil {
			w.remove(req.Link)
		}
	}
}

func releaseA(_ *world, s *Store) { must(0, s.Release(attachment("a"))) }

func reclaim(_ *world, s *Store) { must(0, s.Reclaim()) }

func emptyPools(w *world) { must(0, w.store.Ready(must(ParsePools(tiny+","+second)))) }

func lentToA(w *world) {
	emptyPools(w)
	lease("", "a", tiny)(w, w.store)
}

func deadLeaseOfA(w *world) {
	emptyPools(w)
	w.remove(must(w.attach(w.store, request("a", tiny))).Link)
}

func lostRecordOfA(w *world) {
	emptyPools(w)
	w.held["a"], w.damaged = must(w.attach(w.store, request("a", tiny))), true
	must(0, os.RemoveAll(string(w.store.leaseSlot(attachment("a")))))
}

func holders(count int) func(*world) bool { return func(w *world) bool { return len(w.held) == count } }

func atMostOne(w *world) bool { return len(w.held) <= 1 }

var scenarios = []scenario{
	{"two containers want the last address", 3, emptyPools, callers{lease("a", "a", tiny), lease("b", "b", tiny)}, holders(1)},
	{"two ADDs of one pod", 3, emptyPools, callers{lease("1", "a", tiny, second), lease("2", "a", tiny, second)}, func(w *world) bool {
		return len(w.held) == 2 && slices.Equal(w.held["1"].Addrs, w.held["2"].Addrs)
	}},
	{"DEL overtakes its ADD", 3, emptyPools, callers{lease("", "a", tiny, second), releaseA}, holders(0)},
	{"an address changes hands", 4, lentToA, callers{releaseA, lease("b", "b", tiny)}, atMostOne},
	{"two DELs and an ADD", 2, lentToA, callers{releaseA, releaseA, lease("b", "b", tiny)}, atMostOne},
	{"reclaim against a new ADD of the container", 3, deadLeaseOfA, callers{reclaim, add("a")}, holders(1)},
	{"a late DEL against a new ADD of the container", 3, deadLeaseOfA, callers{releaseA, add("a")}, holders(1)},
	{"two ADDs want a dead container's address", 2, deadLeaseOfA, callers{add("a"), add("b")}, holders(1)},
	{"a lost record is restored beside another ADD", 2, lostRecordOfA, callers{reclaim, lease("b", "b", tiny)}, holders(1)},
	{
		"two ranges share a new gateway", 2, func(*world) {},
		callers{lease("a", "a", tiny+","+second), lease("b", "b", tiny+","+second)}, holders(2),
	},
}

func TestInterleavingsKeepThePromises(t *testing.T) {
	for _, sc := range scenarios {
		sc.interruptions += *deeper
		t.Run(sc.name, func(t *testing.T) { explore(t, sc) })
	}
}

// Each of these edits breaks one rule of the protocol, in a copy of the source. The scheduler must notice.
func TestInterleavingsCatchABrokenProtocol(t *testing.T) {
	for _, m := range []struct{ name, file, old, broken, scenario string }{
		{"map words have no version", "bitmap.go", "next+mapVersion", "next", "changes hands"},
		{
			"the nonce is read after the bit is set", "bitmap.go",
			"return nonce, true", "nonce = b.loadOwner(at)\nreturn nonce, nonce.free()", "changes hands",
		},
		{
			"DEL does not void a reservation", "bitmap.go",
			"\t\t}\n\t\tvar seen owner", "} else {\nreturn left\n}\nvar seen owner", "DEL overtakes",
		},
		{"a record is removed by slot, not by name", "slot.go", "os.RemoveAll(s.file(name))", "os.RemoveAll(string(s))", "reclaim against"},
		{"a new link adopts the old lease", "acquire.go", "case r.Link != holder.Link:", "case false:", "reclaim against"},
		{"DEL ends the lease of a live link", "release.go", "state == LinkAlive", "state == -1", "late DEL"},
		{"a second ADD does not join the first", "acquire.go", "if rival != nil {", "if false {", "two ADDs of one"},
	} {
		t.Run(m.name, func(t *testing.T) {
			source := string(must(os.ReadFile(m.file)))
			if strings.Count(source, m.old) != 1 {
				t.Fatalf("%s no longer has %q exactly once", m.file, m.old)
			}
			mutant, overlay := filepath.Join(t.TempDir(), m.file), filepath.Join(t.TempDir(), "overlay.json")
			check(t, os.WriteFile(mutant, []byte(strings.Replace(source, m.old, m.broken, 1)), 0o600))
			check(t, os.WriteFile(overlay, must(json.Marshal(map[string]any{"Replace": map[string]string{m.file: mutant}})), 0o600))
			output, _ := exec.CommandContext(t.Context(), "go", "test", "-tags=failpoints", "-vet=off", "-overlay", overlay,
				"-run", "KeepThePromises/"+strings.ReplaceAll(m.scenario, " ", "_")).CombinedOutput()
			_, violation, caught := strings.Cut(string(output), "violation: ")
			if !caught {
				t.Fatalf("not caught:\n%s", output)
			}
			t.Log(strings.SplitN(violation, ", after", 2)[0])
		})
	}
}
