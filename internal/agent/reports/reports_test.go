package reports

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"weave-cni/internal/agent/cluster"
)

func TestAPodIsReportedUntilWellAfterItsStatusHasItsAddress(t *testing.T) {
	addrs := []netip.Addr{netip.MustParseAddr("10.32.0.2")}
	c := &controller{in: Inputs{Pods: &cluster.Store[cluster.Pod]{}}, lastUnlisted: map[string]time.Time{}}
	pod := &cluster.Pod{Namespace: "a", Name: "web", UID: "1"}
	admitted, now := map[*cluster.Pod][]netip.Addr{pod: addrs}, time.Unix(1, 0)
	after := func(pause time.Duration, want string) {
		t.Helper()
		now = now.Add(pause)
		if got := fmt.Sprint(c.choose(admitted, now)); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
	c.in.Pods.Set("a/web", pod)
	after(0, "[{1 [10.32.0.2]}]")
	after(time.Hour, "[{1 [10.32.0.2]}]")
	delete(admitted, pod)
	after(0, "[]")
	admitted[pod] = addrs
	c.in.Pods.Set("a/web", &cluster.Pod{UID: "1", Addrs: addrs})
	after(overlap, "[{1 [10.32.0.2]}]")
	after(time.Second, "[]")
}
