package hostexec

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestEveryBackEndOfBothFamiliesIsLinked(t *testing.T) {
	for _, name := range strings.Fields("modprobe iptables iptables-restore ip6tables-nft iptables-legacy ip6tables-legacy-restore") {
		if !slices.Contains(Programs(), name) {
			t.Errorf("%s is not among %v", name, Programs())
		}
	}
}

func TestAHostRootThatIsNotMountedIsNamed(t *testing.T) {
	root := filepath.Join(t.TempDir(), "host")
	t.Setenv("HOST_ROOT", root)
	if err := Become("no-such-program", nil); err == nil || !strings.Contains(err.Error(), `HOST_ROOT="`+root+`"`) {
		t.Fatal(err)
	}
}
