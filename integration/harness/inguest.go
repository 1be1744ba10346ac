//go:build e2e

package harness

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"weave-cni/integration/qemu"
)

const (
	// The Makefile picks the tests by this.
	inGuestSuffix = "InAGuest"
	// Leads from any network namespace of the guest's to that server.
	apiRelaySocket = "/run/api-relay.sock"
	// What a test may need, and the kernel does not load by itself.
	guestModules = "br_netfilter dummy ip_set ip_vs ip_vs_rr openvswitch sctp vxlan wireguard"
)

// InGuest runs a test or a benchmark on Debian's kernel, by starting this program again in a new guest.
// Whatever else its caller does is done in both places.
func InGuest[T testing.TB](t T, test func(T)) {
	t.Helper()
	if !strings.HasSuffix(t.Name(), inGuestSuffix) {
		t.Fatalf("end the name of %s in %s, so that make e2e-vm runs it", t.Name(), inGuestSuffix)
	}
	if IsGuest() {
		test(t)
		return
	}
	token := NewCluster(t).API.agentToken
	program := SwitchSh(t, "cp /proc/%d/exe %s/test; echo test", os.Getpid(), Scratch)
	cpus, flags, passed := 1, "-test.run '^%s$'", "--- PASS: %s "
	if _, isBenchmark := any(t).(*testing.B); isBenchmark { // which has the machine to itself
		cpus, flags, passed = 2, "-test.run '^$' -test.benchtime 1x -test.bench '^%s$'", "^=> "
	}
	g := NewGuestWithCPUs(t, cpus)
	g.Sh(`modprobe -a %s
		socat UNIX-LISTEN:%s,fork,backlog=128 TCP:%s:6443,nodelay &>/dev/null &`, guestModules, apiRelaySocket, Outside4)
	g.Timeout *= 4
	// Its output is streamed, to show where a slow test is.
	output, err := g.Try(`set -o pipefail; cd %s
		CI=true %s=%s scripts/isolate %s -test.v %s -test.timeout %v 2>&1 | tee /run/test.log >%s`,
		GuestCheckout, agentTokenVariable, token, filepath.Join(GuestScratch, program), strings.ReplaceAll(flags, "%s", t.Name()),
		g.Timeout-Timeout, qemu.OutputPort)
	if err != nil {
		t.Fatalf("in the guest: %v %s", err, output)
	}
	g.Sh("grep -e '%s' /run/test.log", strings.ReplaceAll(passed, "%s", t.Name()))
}

// relayToHost gives the API server outside the guest the address that it would have on the switch.
func (a *APIServer) relayToHost(t testing.TB) {
	a.server = a.daemon(t, "socat", "TCP4-LISTEN:6443,fork,nodelay,backlog=128", "UNIX-CONNECT:"+apiRelaySocket)
	a.await(t, "/readyz")
}
