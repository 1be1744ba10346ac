package doctor

import (
	"slices"
	"testing"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/hostport"
)

func TestAHostPortNeedsEveryRuleOnTheWayToItsDNAT(t *testing.T) {
	p := publisher{
		cached: cniconf.Cached{Result: []byte(`{"ips": [{"address": "10.32.0.2/12"}, {"address": "fd00::2/64"}]}`)},
		ports:  []hostport.Port{{HostPort: 8080, ContainerPort: 80, Protocol: "TCP", HostIP: "0.0.0.0"}},
	}
	rules := []string{
		"-A PREROUTING -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT", "-A OUTPUT -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT",
		"-A CNI-HOSTPORT-DNAT -p tcp -m multiport --dports 8080 -j CNI-DN-1",
		"-A CNI-DN-1 -p tcp -m tcp --dport 8080 -j DNAT --to-destination 10.32.0.2:80",
	}
	if !p.isForwardedIn(map[bool][]string{false: rules, true: {"-P PREROUTING ACCEPT"}}) {
		t.Error("a port for IPv4 alone is not forwarded by all its rules")
	}
	for i, rule := range rules {
		if p.isForwardedIn(map[bool][]string{false: slices.Delete(slices.Clone(rules), i, i+1)}) {
			t.Errorf("it is forwarded without %s", rule)
		}
	}
}
