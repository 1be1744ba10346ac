package doctor

import (
	"fmt"
	"testing"

	"weave-cni/integration/harness"
)

// onLAN makes the node's uplink a port of br0, gives weave-net that bridge and the keys, and returns the LAN's router.
func onLAN(n *harness.Node, keys string) *harness.Pod {
	router := n.NewPod()
	n.Sh(`ip link add br0 up type bridge; ip link add eth1 master br0 up type veth peer name lan netns %s
		ip address add 192.168.7.10/24 dev br0; ip route add default via 192.168.7.1`, router.Name)
	router.Sh("ip link set lan up; ip address add 192.168.7.1/24 dev lan")
	n.Eventually("the bridge has a carrier", func() bool { return n.Link("br0").Running })
	n.Sh("%s", harness.WithKeys(`"bridge": "br0", `+keys))
	return router
}

func TestARemedyDoesNotOpenTheHostToItsLAN(t *testing.T) {
	for name, script := range map[string]string{
		"iptables":       "iptables -A INPUT -j REJECT; iptables -I FORWARD -p tcp -j REJECT",
		"nftables":       nftTable(baseChain("input", "drop"), baseChain("forward", "drop")),
		"other back end": "iptables-legacy -P INPUT DROP; iptables-legacy -P FORWARD DROP",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := harness.NewInstalledNode(t)
			router := onLAN(n, `"ipam": {"subnet": "192.168.7.0/24", "rangeStart": "192.168.7.100", "gateway": "192.168.7.10"}`)
			a, b := n.StartPod(), n.StartPod()
			n.Sh("sysctl -qw net.bridge.bridge-nf-call-iptables=1\n%s", script)
			followRemedies(n, n.Diagnose(1))
			a.Reach(n.Self(), "192.168.7.10")
			a.ReachPod(b)
			router.CannotReach(n.Self(), "192.168.7.10")
		})
	}
}

func TestTheDoctorFindsPodsThatLeaveByTheirOwnBridgeUnmasqueraded(t *testing.T) {
	n := harness.NewInstalledNode(t)
	router := onLAN(n, `"ipMasq": true`)
	p := n.StartPod()
	p.CannotReach(router, "192.168.7.1")
	harness.Mentions(t, fmt.Sprint(n.Diagnose(1)), "not masqueraded", "br0", harness.ConflistPath, `"ipMasq": false`)

	router.Sh("ip route add 10.32.0.0/12 via 192.168.7.10")
	n.Sh("%s", harness.EditConflist(`"ipMasq": true`, `"ipMasq": false`))
	n.WantHealthy()
	p.Reach(router, "192.168.7.1")
}

func TestTheRemedyForARefusedGatewayNamesTheFile(t *testing.T) {
	n := harness.NewInstalledNode(t)
	onLAN(n, `"ipam": {"subnet": "192.168.7.0/24"}`)
	harness.Mentions(t, n.Diagnose(1)[0].Remedy, harness.ConflistPath)
}

func TestTheProbeSaysWhenItLeftTheOutsideUntested(t *testing.T) {
	n := harness.NewInstalledNode(t)
	n.Outside()
	harness.Omits(t, n.Weave("doctor").Exits(0).Stdout, "not tested")
	n.Sh("%s", harness.WithKeys(`"ipam": {"routes": []}`))
	n.Weave("doctor").Exits(0, "the outside was not tested: pods have no default route")
}
