package plugin

import (
	"fmt"
	"strings"
	"testing"
)

func TestASiblingsKeyIsRefusedByName(t *testing.T) {
	refused := func(keys, name string) {
		t.Helper()
		_, err := plan(`{"name": "n", `+keys+`}`, "")
		if got := fmt.Sprint(codeOf(err), " ", err); !strings.HasPrefix(got, "7 "+name+" ") || strings.Contains(got, "secret") {
			t.Errorf("%s gives %s", keys, got)
		}
	}
	for name, value := range map[string]string{
		"vlan": "100", "vlanTrunk": `[{"id": 7}]`, "portIsolation": "true", "macspoofchk": "true", "enabledad": "true",
		"disableContainerInterface": "true", "forceAddress": "true", "ipMasqBackend": `"nftables"`,
	} {
		refused(fmt.Sprintf("%q: %s", strings.ToUpper(name), value), name)
	}
	for name, value := range map[string]string{
		"range": `""`, "range_start": `"10.32.0.9"`, "range_end": `"10.32.0.9"`, "ipRanges": `[{"range": "192.0.2.0/24"}]`,
		"exclude": `["10.32.0.0/28"]`, "addresses": `[{"address": "10.32.0.9/12"}]`, "node_slice_size": `"/26"`, "network_name": `"a"`,
		"kubernetes": `{"kubeconfig": "/k"}`, "enable_overlapping_ranges": "true", "log_file": `"/l"`, "etcd_password": `"secret"`,
		"subnet": `" "`, "ranges": "[ ]",
	} {
		refused(fmt.Sprintf(`"ipam": {%q: %s}`, name, value), "ipam."+name)
	}
	refused(`"vlan": "100"`, "vlan")
	refused(`"isGateway": false, "isDefaultGateway": true`, "isDefaultGateway")
	refused(`"ipam": {"range": "192.0.2.0/24", "gateway": "192.0.2.1"}`, "ipam.range")
}

func TestASiblingsKeyThatAsksForNothingNewIsAccepted(t *testing.T) {
	for _, keys := range []string{
		`"vlan": 0, "vlanTrunk": [ ], "preserveDefaultVlan": true, "promiscMode": false, "macspoofchk": false, "enabledad": null`,
		`"vlan": 0.0, "forceAddress": false, "isGateway": false, "isDefaultGateway": false, "ipMasqBackend": "iptables"`,
		`"ipMasq": false, "ipMasqBackend": "nftables"`,
		`"ipam": {"exclude": [], "log_file": "", "kubernetes": {}, "enable_overlapping_ranges": false, "subnet": null}`,
		`"ipam": {"subnet": "", "ranges": [[{"subnet": "10.1.0.0/24"}]]}`,
		`"ipam": {"subnet": "10.1.0.0/24", "ranges": []}`,
		`"ipam": {"ranges": []}, "runtimeConfig": {"ipRanges": [[{"subnet": "10.1.0.0/24"}]]}`,
		`"range": "x", "ipam": {"vlan": 7, "comment": "x"}`,
	} {
		if _, err := plan(`{"name": "n", `+keys+`}`, ""); err != nil {
			t.Errorf("%s gives %v", keys, err)
		}
	}
}

func TestAGatewayInCNIArgsMustBeTheRanges(t *testing.T) {
	for args, accepted := range map[string]bool{"GATEWAY=10.32.0.1, FD00::1": true, "GATEWAY=10.32.0.9": false, "GATEWAY=x": false} {
		if _, err := plan(`{"name": "n"}`, args); (err == nil) != accepted {
			t.Errorf("%s gives %v", args, err)
		}
	}
}

func TestDescribeStillDescribesANetworkThatADDRefuses(t *testing.T) {
	network, err := Describe([]byte(`{"name": "n", "ipMasq": false, "vlan": 7}`), "", func(string) string { return "10.1.0.0/24" })
	if err != nil || network.Refusal == nil || network.Name != "n" || network.IPMasq || len(network.Pools) != 1 {
		t.Fatal(network, err)
	}
}
