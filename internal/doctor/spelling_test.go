package doctor

import (
	"fmt"
	"strings"
	"testing"

	"weave-cni/internal/cniconf"
)

func TestOnlyKeysCloseToAKnownOneLookMisspelt(t *testing.T) {
	for key, want := range map[string]string{
		"mut": "mtu", "brigde": "bridge", "hairpin": "hairpinMode", "ip_masq": "ipMasq", "ipMasquerade": "ipMasq", "is-gatway": "isGateway",
		"MTU": "", "comment": "", "_doc": "", "vlan": "", "promiscMode": "", "kubeconfig": "",
	} {
		got := ""
		for _, typo := range misspeltIn(cniconf.Object{key: nil}, strings.Fields(pluginKeys)) {
			got += fmt.Sprint(typo.meant)
		}
		if got != want {
			t.Errorf("%q looks like %q, want %q", key, got, want)
		}
	}
}
