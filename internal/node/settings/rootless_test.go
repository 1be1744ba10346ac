package settings

import "testing"

func TestOnlyAUserNamespaceHasUnmappedOwners(t *testing.T) {
	const host, rootless = "  0  0 4294967295\n", "  0  1000  1\n  1  100000  65536\n"
	for _, c := range []struct {
		owner  uint32
		uidMap string
		want   bool
	}{{65534, rootless, true}, {0, rootless, false}, {65534, host, false}, {0, host, false}, {65534, "", false}} {
		if got := isUnmapped(c.owner, c.uidMap, "65534\n"); got != c.want {
			t.Errorf("%v gives %t", c, got)
		}
	}
}
