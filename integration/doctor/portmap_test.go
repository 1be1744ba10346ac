package doctor

import (
	"fmt"
	"testing"

	"weave-cni/integration/harness"
)

const reloadByNFT = "(nft list ruleset ip; nft list ruleset ip6) >/run/saved; nft flush ruleset; nft -f /run/saved"

// obstacles keep iptables from writing portmap's rules.
var obstacles = map[string]string{
	"a conntrack rule": `nft 'table ip nat { chain POSTROUTING { type nat hook postrouting priority 100;
		ct state new oifname "vpn" masquerade; }; }'`,
	"another priority":         `nft 'table ip nat { chain PREROUTING { type nat hook prerouting priority 0; }; }'`,
	"another priority in IPv6": `nft 'table ip6 nat { chain OUTPUT { type nat hook output priority 0; }; }'`,
	"a reload by nft":          reloadByNFT,
}

const otherPort = `CAP_ARGS={"portMappings": [{"hostPort": 9090, "containerPort": 80, "protocol": "udp"}]}`

func nodeWithObstacle(t *testing.T, obstacle string) *harness.Node {
	n := harness.NewInstalledNode(t, "--range", dualStack)
	if obstacle == reloadByNFT {
		n.CNITool("del", n.StartPod(otherPort), otherPort).OK()
	}
	n.Sh("%s", obstacle)
	return n
}

func allRules(n *harness.Node) string {
	return n.Sh("iptables-legacy-save; ip6tables-legacy-save; nft --stateless list ruleset 2>/dev/null")
}

func wantNoMappings(n *harness.Node) {
	n.T.Helper()
	for _, trace := range []string{"8080", "8443", "CNI-DN-", "cnitool-"} {
		harness.Omits(n.T, allRules(n), trace)
	}
}

func TestAHostsOwnNFTablesRulesStopNoPodWithHostPorts(t *testing.T) {
	for name, obstacle := range obstacles {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := nodeWithObstacle(t, obstacle)
			web, wantAnswers := startPublisher(n)
			wantAnswers()
			web.ReachPort(web, 80, harness.Node4+"#8080")
			n.StartPod().ReachPort(web, 80, harness.Node4+"#8080")
			n.Self().ReachPort(web, 80, "127.0.0.1#8080")
			n.CNITool("check", web, publish).OK()
			n.WantHealthy()

			n.Sh("nft flush chain ip cni_hostport hostports")
			n.CNITool("check", web, publish).Fails(0, "missing hostport rules")
			n.Weave("doctor", "--fix").Exits(0, "restored the host ports")
			wantAnswers()
			n.CNITool("del", web, publish).OK()
			wantNoMappings(n)
		})
	}
}

func TestHostPortsThatNFTHasLoadedPassCHECKAndGoWithDEL(t *testing.T) {
	n := harness.NewInstalledNode(t, "--range", dualStack)
	web, wantAnswers := startPublisher(n)
	harness.Omits(t, allRules(n), "cni_hostport")
	n.Sh(reloadByNFT)
	wantAnswers()
	n.CNITool("check", web, publish).OK()
	n.WantHealthy()
	n.CNITool("del", web, publish).OK()
	wantNoMappings(n)
}

func TestHostPortsNeedNoSbinInTheRuntimesPATH(t *testing.T) {
	const path = "PATH=/nowhere"
	n := harness.NewInstalledNode(t)
	outside, web := n.Outside(), n.StartPod(publish, path)
	outside.ReachPort(web, 80, harness.Node4+"#8080")
	n.CNITool("del", web, publish, path).OK()
	wantNoMappings(n)
}

func TestAPodWithoutHostPortsRunsNoPortmap(t *testing.T) {
	n := harness.NewInstalledNode(t)
	n.Sh("rm %s/portmap", harness.BinDir)
	n.StartAndStopAPod()
	n.CNITool("add", n.NewPod(), publish).Fails(0, `failed to find plugin`, "weave install")
}

func TestTheDoctorFailsWhereHostPortsCannotWork(t *testing.T) {
	for limit, c := range map[string]struct{ damage, cause string }{
		"plain portmap": {harness.EditConflist("weave-portmap", "portmap"), "runs portmap itself"},
		"no nft":        {"mount -n --bind /dev/null $(command -v nft)", "no nft"},
		"a stand-in for an old portmap": {fmt.Sprintf(`cd %s; rm portmap; printf '#!/bin/sh\nsed s/backend/unknown/ | %s/portmap' >portmap
			chmod +x portmap`, harness.BinDir, harness.PluginDir()), "has no nftables back end"},
	} {
		for name, obstacle := range obstacles {
			t.Run(limit+", "+name, func(t *testing.T) {
				t.Parallel()
				n := nodeWithObstacle(t, obstacle)
				n.StartPod()
				n.Sh("%s", c.damage)
				p := n.NewPod()
				n.CNITool("add", p, publish).Fails(0, "portmap")
				n.CNITool("del", p).OK() // without its ports: portmap itself may fail this too
				harness.Mentions(t, fmt.Sprint(n.Diagnose(1)), "pods with host ports cannot start", c.cause)
			})
		}
	}
}

// eachPortmapBackEnd gives the commands that save the rules, and that load them in place of the current ones.
func eachPortmapBackEnd(t *testing.T, test func(n *harness.Node, save, load string)) {
	for _, backEnd := range []string{"nft", "legacy", "nftables", "nft, reloaded by nft"} {
		t.Run(backEnd, func(t *testing.T) {
			t.Parallel()
			n := harness.NewInstalledNode(t, "--range", dualStack)
			save, load := "(nft list ruleset ip; nft list ruleset ip6) >/run/saved", "nft flush ruleset; nft -f /run/saved"
			switch backEnd {
			case "nftables":
				n.Sh("%s", harness.EditConflist(`"snat"`, `"backend": "nftables", "snat"`))
			case "legacy":
				n.UseLegacyIPTables()
				fallthrough
			case "nft":
				save, load = "iptables-save >/run/4; ip6tables-save >/run/6", "iptables-restore </run/4; ip6tables-restore </run/6"
			}
			test(n, save, load)
		})
	}
}

func TestTheDoctorRemovesAStaleMappingThatComesFirst(t *testing.T) {
	eachPortmapBackEnd(t, func(n *harness.Node, save, load string) {
		other, old := n.StartPod(otherPort), n.StartPod(publish)
		n.Sh("%s", save)
		n.CNITool("del", old, publish).OK()
		n.Sh("%s", load)
		harness.Mentions(n.T, fmt.Sprint(n.Diagnose(0)), "8080/udp", "8443/tcp", "is gone")

		_, wantAnswers := startPublisher(n)
		harness.Mentions(n.T, fmt.Sprint(n.Diagnose(1)), "8080/udp", old.Addrs[0].String(), "shop/web")
		n.Weave("doctor", "--fix").Exits(0, "removed the stale")
		wantAnswers()
		n.Self().ReachPort(other, 80, harness.Node4+"#9090")
		n.WantHealthy()
	})
}

func TestOneFixUndoesTheLoadOfAnOldRuleset(t *testing.T) {
	eachPortmapBackEnd(t, func(n *harness.Node, save, load string) {
		old := n.StartPod(publish)
		n.Sh("%s", save)
		n.CNITool("del", old, publish).OK()
		_, wantAnswers := startPublisher(n)
		n.Sh("%s", load)
		n.Weave("doctor", "--fix").Exits(0, "removed the stale", "restored the host ports")
		wantAnswers()
	})
}

func TestUninstallRemovesTheHostPortsOfThePodsThatItCutsOff(t *testing.T) {
	eachPortmapBackEnd(t, func(n *harness.Node, save, load string) {
		n.StartPod(publish)
		n.Sh("%s; %s", save, load)
		n.Weave("uninstall", "--force").Exits(0, "removed the host port 8080/udp")
		wantNoMappings(n)
	})
}

func TestTheDoctorRestoresTheMasqueradeOfHostPorts(t *testing.T) {
	for _, chain := range []string{"POSTROUTING", "CNI-HOSTPORT-MASQ", "CNI-HOSTPORT-SETMARK"} {
		n := harness.NewInstalledNode(t, "--range", dualStack)
		web, _ := startPublisher(n)
		n.Sh("iptables -t nat -F %s", chain)
		n.Weave("doctor", "--fix").Exits(0, "restored the host ports")
		web.ReachPort(web, 80, harness.Node4+"#8080")
		n.Self().ReachPort(web, 80, "127.0.0.1#8080")
	}
}

func TestTheSavedFirewallIsReadFromAStandInForTheAgentsContainer(t *testing.T) {
	n := harness.NewInstalledNode(t)
	n.Sh(`rm -f /etc/nftables.conf; mkdir /run/host /run/etc; echo 'xt target "MASQUERADE"' >/run/etc/nftables.conf`)
	harness.Mentions(t, n.Sh(`unshare --mount sh -ec 'mount --rbind / /run/host; mount --bind /run/etc /run/host/etc
		HOST_ROOT=/run/host %s/weave doctor'`, harness.PluginDir()), "boots without its firewall")
}

func TestUninstallWarnsOfAConfigurationThatNeedsOurPlugins(t *testing.T) {
	n := harness.NewInstalledNode(t)
	n.Sh("cp %s/examples/30-macvlan.conflist %s", harness.Scratch, harness.ConfDir)
	n.Weave("uninstall").Exits(0, "30-macvlan.conflist names weave-ipam")
}

func TestTheDoctorReadsHostPortsOfEveryProtocol(t *testing.T) {
	const ports = `CAP_ARGS={"portMappings": [{"hostPort": 1, "containerPort": 80, "protocol": "sctp"},
		{"hostPort": 65535, "containerPort": 81, "protocol": "tcp", "hostIP": "::"},
		{"hostPort": 53, "containerPort": 53, "protocol": "udp", "hostIP": "` + harness.Node6 + `"}]}`
	eachPortmapBackEnd(t, func(n *harness.Node, save, load string) {
		n.StartPod(ports)
		n.WantHealthy()
		n.Sh("%s; %s", save, load)
		n.WantHealthy()
	})
}

func TestHostPortsComeAndGoInParallel(t *testing.T) {
	for _, obstacle := range []string{"true", obstacles["a conntrack rule"]} {
		n := nodeWithObstacle(t, obstacle)
		n.StartPod(otherPort)
		before, pods := allRules(n), n.NewPods(16)
		harness.Parallel(len(pods), 8, func(i int) {
			ports := fmt.Sprintf(`CAP_ARGS={"portMappings": [{"hostPort": %d, "containerPort": 80, "protocol": "udp"}]}`, 7000+i)
			n.CNITool("add", pods[i], ports).OK()
			n.CNITool("del", pods[i], ports).OK()
		})
		harness.Equal(t, "the rules", allRules(n), before)
	}
}
