package inventory

import (
	"fmt"
	"testing"
)

func TestDirectoriesAreFoundInRuntimesConfigurations(t *testing.T) {
	keys := stringsInTOML(`imports = ["conf.d/*.toml"] # "not this"
[plugins.'io.containerd.cri.v1.runtime'.cni]` + "\r" + `
  # bin_dir = "/commented"
  bin_dir = ''
  bin_dirs = [
    "/a",
    # "/b",
    '/c # d',
  ]
  "conf_dir"="/e"
[ crio.network ]
network_dir = "/f"`)
	got := fmt.Sprintf("%q %q %q %q %q", keys["imports"], keys["cni.bin_dir"], keys["cni.bin_dirs"], keys["cni.conf_dir"], keys["network.network_dir"])
	if want := `["conf.d/*.toml"] [] ["/a" "/c # d"] ["/e"] ["/f"]`; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}
