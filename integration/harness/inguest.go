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

// InGuest runs the test on Debian's kernel, by starting this program again in a new guest. It must be all that its caller does.
func InGuest(t *testing.T, test func(*testing.T)) {
	t.Helper()
	if !strings.HasSuffix(t.Name(), inGuestSuffix) {
		t.Fatalf("end the name of %s in %s, so that make e2e-vm runs it", t.Name(), inGuestSuffix)
	}
	if os.Getenv(agentTokenVariable) != "" {
		test(t)
		return
	}
	token := NewCluster(t).API.agentToken
	program := SwitchSh(t, "cp /proc/%d/exe %s/test; echo test", os.Getpid(), Scratch)
	g := NewGuest(t)
	g.Sh(`modprobe -a %s
		socat UNIX-LISTEN:%s,fork,backlog=128 TCP:%s:6443,nodelay &>/dev/null &`, guestModules, apiRelaySocket, Outside4)
	g.Timeout *= 4
	// Its output is streamed, to show where a slow test is.
	output, err := g.Try(`set -o pipefail; cd %s
		CI=true %s=%s scripts/isolate %s -test.v -test.run '^%s$' -test.timeout %v 2>&1 | tee /run/test.log >%s`,
		GuestCheckout, agentTokenVariable, token, filepath.Join(GuestScratch, program), t.Name(), g.Timeout-Timeout, qemu.OutputPort)
	if err != nil {
		t.Fatalf("in the guest: %v %s", err, output)
	}
	g.Sh("grep -e '--- PASS: %s ' /run/test.log", t.Name())
}

// relayToHost gives the API server outside the guest the address that it would have on the switch.
func (a *APIServer) relayToHost(t testing.TB) {
	a.server = a.daemon(t, "socat", "TCP4-LISTEN:6443,fork,nodelay,backlog=128", "UNIX-CONNECT:"+apiRelaySocket)
	a.await(t, "/readyz")
}
