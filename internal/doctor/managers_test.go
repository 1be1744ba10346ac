package doctor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"weave-cni/netutil"
)

// withHostFiles makes a directory with these files the host's root.
func withHostFiles(t *testing.T, files map[string]string) {
	root := t.TempDir()
	t.Setenv("HOST_ROOT", root)
	for path, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(root+path), 0o755), os.WriteFile(root+path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestOnlyALinkThatNetworkdConfiguresHasAFile(t *testing.T) {
	withHostFiles(t, map[string]string{
		"/run/systemd/netif/links/1": "ADMIN_STATE=configuring\nNETWORK_FILE=/a.network\n",
		"/run/systemd/netif/links/2": "ADMIN_STATE=configured\nNETWORK_FILE=\"/a b.network\"\n",
		"/run/systemd/netif/links/3": "ADMIN_STATE=unmanaged\nNETWORK_FILE=/unmanaged.network\n",
		"/run/systemd/netif/links/4": "ADMIN_STATE=pending\n",
	})
	for index, want := range []string{",false", "/a.network,true", "/a b.network,true", ",true", ",false"} {
		if path, decided := networkdFile(netutil.Link{Index: index}); fmt.Sprint(path, ",", decided) != want {
			t.Errorf("link %d: got %q and %v, want %s", index, path, decided, want)
		}
	}
}

func TestNetworkdTakesAVethOffTheBridgeUnlessItsFileSaysOtherwise(t *testing.T) {
	for network, want := range map[string]string{
		"DHCP=yes": "failure: /a.network", "KeepMaster = True": "warning: /a.network", "Bridge=weave": "warning: Unmanaged=yes",
	} {
		withHostFiles(t, map[string]string{"/a.network": "[Network]\n" + network})
		e := scratchExam(t)
		e.checkNetworkd(netutil.Link{Kind: "veth"}, "/a.network", []string{"vethwepl*"})
		wantFindings(t, e, want)
	}
}

func TestTheProfilesThatNetworkManagerMayApplyToALink(t *testing.T) {
	const etc, run = "/etc/NetworkManager/system-connections/", "/run/NetworkManager/system-connections/"
	withHostFiles(t, map[string]string{
		etc + "any":     "[connection]\nuuid=1\ntype=ethernet\n",
		etc + "eth0":    "[connection]\nuuid=2\ntype=ethernet\ninterface-name=eth0\n",
		etc + "wifi":    "[connection]\nuuid=3\ntype=wifi\n",
		run + "watched": "[connection]\nuuid=4\ntype=ethernet\ninterface-name=veth\n[.nmmeta]\nexternal=true\n",
	})
	for uuid, want := range map[string]string{"": etc + "any", "2": etc + "eth0", "4": ""} {
		if got := strings.Join(profilesFor("veth", uuid), " "); got != want {
			t.Errorf("with the UUID %q: got %s, want %s", uuid, got, want)
		}
	}
}

func TestInTheAgentsPodARemedyChainsOnlyTheHostsCommands(t *testing.T) {
	t.Setenv("HOST_ROOT", "/host")
	commands, note, _ := strings.Cut(scratchExam(t).writeAndReload("/etc/file", "reload", "line"), "#")
	if strings.Contains(commands, "doctor --fix") || !strings.Contains(note, "then in this pod: weave doctor --fix") {
		t.Errorf("got %s#%s", commands, note)
	}
}
