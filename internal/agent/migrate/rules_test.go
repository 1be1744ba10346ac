package migrate

import (
	"strings"
	"testing"

	"weave-cni/netutil"
)

func TestOnlyWeaveNetsRulesAreRemoved(t *testing.T) {
	const operators = "-A FORWARD -i weave ! -o weave -j ACCEPT"
	for lines, want := range map[string]string{
		operators: "", // with no sign of Weave Net, an operator wrote it
		dropsAll:  "-D FORWARD -o weave -j DROP",
		"-N WEAVE-NPC|-N WEAVE-FWD-0123|-A FORWARD -j WEAVE-FWD-0123|-A FORWARD -o weave -j WEAVE-NPC|-A INPUT -p tcp -j DROP|" +
			"-A WEAVE-NPC -j ACCEPT|" + operators: "-D FORWARD -o weave -j WEAVE-NPC|-D" + operators[2:] + "|-F WEAVE-NPC|-X WEAVE-NPC",
	} {
		if got := strings.Join(removals(netutil.Table{Lines: strings.Split(lines, "|")}), "|"); got != want {
			t.Errorf("%s: got %q", lines, got)
		}
	}
}
