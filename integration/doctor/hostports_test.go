package doctor

import (
	"fmt"
	"testing"

	"weave-cni/integration/harness"
)

const publish = `CAP_ARGS={"portMappings": [{"hostPort": 8080, "containerPort": 80, "protocol": "udp"},
	{"hostPort": 8443, "containerPort": 443, "protocol": "tcp", "hostIP": "` + harness.Node4 + `"}]}`

func startPublisher(n *harness.Node) (web *harness.Pod, wantAnswers func()) {
	outside := n.Outside()
	web = n.StartPod(publish, "CNI_ARGS=IgnoreUnknown=1;K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web")
	return web, func() {
		n.T.Helper()
		outside.ReachPort(web, 80, harness.Node4+"#8080")
		outside.ReachPort(web, 80, harness.Node6+"#8080")
		n.Self().ReachPort(web, 80, harness.Node4+"#8080")
	}
}

func TestTheDoctorRestoresHostPorts(t *testing.T) {
	for name, c := range map[string]struct{ backEnd, damage string }{
		"nftables.service starts": {"", "nft flush ruleset"},
		"the host has its own NAT": {"", `nft 'flush ruleset; add table ip nat
			add chain ip nat out { type nat hook postrouting priority 100; }; add rule ip nat out oifname "wg0" masquerade'`},
		"the jump is lost":       {"", "iptables -t nat -F PREROUTING"},
		"IPv6's rules are lost":  {"", "ip6tables -t nat -F CNI-HOSTPORT-DNAT"},
		"on the legacy back end": {"legacy", "iptables -t nat -F; iptables -t nat -X"},
		"portmap on nftables":    {"nftables", "nft flush ruleset"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := harness.NewInstalledNode(t, "--range", dualStack)
			switch c.backEnd {
			case "legacy":
				n.UseLegacyIPTables()
			case "nftables":
				n.Sh("%s", harness.EditConflist(`"snat"`, `"backend": "nftables", "snat"`))
			}
			web, wantAnswers := startPublisher(n)
			n.WantHealthy()
			n.Sh("%s", c.damage)
			n.StartPod() // this restores our own rules
			harness.Mentions(t, fmt.Sprint(n.Diagnose(1)), "shop/web has lost", "[8080/udp 8443/tcp]", "kubectl delete pod -n shop web")

			n.Weave("doctor", "--fix").Exits(0, "restored the host ports")
			wantAnswers()
			n.WantHealthy()
			n.CNITool("del", web, publish).OK()
			harness.Omits(t, n.Sh("iptables-save; nft list ruleset"), "8080")
		})
	}
}

func TestHostPortsOfAContainerThatIsGoneStayGone(t *testing.T) {
	n := harness.NewInstalledNode(t, "--range", dualStack)
	web, _ := startPublisher(n)
	web.Vanish() // with no DEL, so its cache entry stays
	n.Sh("nft flush ruleset")
	n.Weave("doctor", "--fix").Exits(0)
	harness.Omits(t, n.Rules(), "8080")
}

func TestTheDoctorFailsWhileHostPortsCannotBeRestored(t *testing.T) {
	n := harness.NewInstalledNode(t, "--range", dualStack)
	startPublisher(n)
	n.Sh("nft flush ruleset")
	n.OldPortmap(`"0.4.0"`)
	n.Weave("doctor", "--fix").Exits(1, "portmap ADD", "host ports do not answer", "kubectl delete pod -n shop web")
}

func TestLostHostPortsAreFoundInATableThatIPTablesCannotList(t *testing.T) {
	n := harness.NewInstalledNode(t)
	startPublisher(n)
	const ownRule = `nft 'add table ip nat; add chain ip nat PREROUTING { type nat hook prerouting priority -100; }
		add rule ip nat PREROUTING ct state new tcp dport { 81, 82 } redirect'; ! iptables -t nat -S`
	n.Sh(ownRule)
	n.WantHealthy()
	n.Sh("nft flush ruleset; " + ownRule)
	harness.Mentions(t, fmt.Sprint(n.Diagnose(1)), "shop/web has lost")
}

func TestHostPortsAreRestoredFromAStandInForTheAgentsContainer(t *testing.T) {
	n := harness.NewInstalledNode(t, "--range", dualStack)
	_, wantAnswers := startPublisher(n)
	n.Sh(`nft flush ruleset; mkdir /run/host
		unshare --mount sh -ec 'mount --rbind / /run/host; mount -t tmpfs tmpfs /var/lib/cni; HOST_ROOT=/run/host %s/weave doctor --fix'`,
		harness.PluginDir())
	wantAnswers()
}
