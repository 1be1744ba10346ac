package calls

import (
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"
)

func TestCallsAtOnceAreAllCounted(t *testing.T) {
	path := filepath.Join(t.TempDir(), "calls")
	if err := Create(path); err != nil {
		t.Fatal(err)
	}
	var callers sync.WaitGroup
	for range 100 {
		callers.Go(func() {
			Record(path, "ADD", OK, 5*time.Millisecond)
			Record(path, "DEL", Failed, time.Minute)
			Record(path, "STATUS", OK, 0)
		})
	}
	callers.Wait()
	var want Counts
	want[0][OK] = Histogram{[10]uint64{1: 100}, uint64(500 * time.Millisecond)}
	want[1][Failed] = Histogram{[10]uint64{9: 100}, uint64(100 * time.Minute)}
	if got := Read(path); got == nil || *got != want || size != 528 { // plugins of other releases share the layout
		t.Errorf("got %v in %d bytes", got, size)
	}
}

func TestAMissingOrEmptyFileCountsNothingAndFailsNoCall(t *testing.T) {
	path := filepath.Join(t.TempDir(), "calls")
	for range 2 {
		if Record(path, "ADD", OK, 0); Read(path) != nil {
			t.Error("there are counts")
		}
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
}
