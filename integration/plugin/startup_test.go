package plugin

import (
	"fmt"
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

// The plugins share their binary with the tool, so each call pays for what any of its packages does before main.
func TestPackagesAllocateLittleBeforeMain(t *testing.T) {
	const limit = 48 << 10
	trace := harness.NewBlankNode(t).Sh("GODEBUG=inittrace=1 %s/weave-net 2>&1 | grep ^init", harness.PluginDir())
	total := 0
	for line := range strings.Lines(trace) {
		_, memory, _ := strings.Cut(line, "clock, ")
		var bytes int
		if _, err := fmt.Sscanf(memory, "%d bytes", &bytes); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		total += bytes
	}
	if total > limit {
		t.Errorf("they allocate %d bytes, over the limit of %d; do that work where it is needed:\n%s", total, limit, trace)
	}
}

// One net.Dial or net.Listen links it, and makes the binary larger. DialTCP and ListenTCP take an address, and do not.
func TestThePluginLinksNoDNSResolver(t *testing.T) {
	functions := harness.NewBlankNode(t).Sh(`grep -aoE 'net\.\(\*(Resolver|TCPConn)\)\.\w+' %s/weave | sort -u`, harness.PluginDir())
	harness.Mentions(t, functions, "TCPConn") // so the names can be seen
	harness.Omits(t, functions, "exchange")
}
