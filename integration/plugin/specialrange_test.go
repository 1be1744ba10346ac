package plugin

import (
	"fmt"
	"testing"

	"weave-cni/integration/harness"
)

func TestTheDoctorWarnsOfARangeWithASpecialUse(t *testing.T) {
	for _, special := range []string{"169.254.0.0/16", "fe80::/64", "64:ff9b::/96"} {
		n := harness.NewInstalledNode(t)
		n.Env = append(n.Env, "IPALLOC_RANGE="+special)
		var diagnosis struct {
			Checks []struct{ Findings []harness.Finding }
		}
		n.Weave("doctor", "--json").Decode(&diagnosis)
		harness.Mentions(t, fmt.Sprint(diagnosis), "{warning", "the range "+special+" overlaps", "reserved for")
	}
}
