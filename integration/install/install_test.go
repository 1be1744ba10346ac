package install

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"weave-cni/integration/harness"
)

func otherVersion() string { return filepath.Join(harness.FailpointDir(), "weave") }

func TestInstallWritesEverythingInOrderAndOnlyOnce(t *testing.T) {
	n := harness.NewBlankNode(t)
	var outcome struct{ Changes, Warnings []string }
	n.RunTool(harness.PluginDir()+"/weave", []string{"IPALLOC_RANGE='10.1.2.3/16'"}, "install", "--json").Exits(0).Decode(&outcome)
	var order []string
	for _, change := range outcome.Changes {
		order = append(order, filepath.Base(strings.Fields(change)[1]))
	}
	binary := n.Sh("readlink %s/weave-net", harness.BinDir)
	harness.Equal(t, "the steps", fmt.Sprint(order, outcome.Warnings),
		"[node.json weave-cni.settings "+binary+" weave-ipam weave-net weave-portmap loopback portmap 10-weave.conflist] []")
	harness.Equal(t, "the conflist", n.Sh("cat %s", harness.ConflistPath), n.Sh("cat %s/examples/10-weave.conflist", harness.Scratch))
	harness.Equal(t, "the pod's address", fmt.Sprint(n.StartPod().Addrs), "[10.1.0.2]")

	before := n.Files()
	n.Weave("install").Exits(0, "nothing to change")
	n.Weave("install", "--range", "10.0.0.0").Exits(2, "-range", "no prefix length")
	harness.Equal(t, "the files", n.Files(), before)
}

func TestInstallWarnsOfWhatWillGetInItsWay(t *testing.T) {
	n := harness.NewBlankNode(t)
	n.Outside()
	n.StartRuntime("crio", "", "--cni-config-dir", "/opt/net.d")
	n.Weave("install", "--range", "192.0.0.0/16", "--conf-dir", harness.ConfDir).
		Exits(0, "overlaps the host's route 192.0.2.0/24", "reads configurations from /opt/net.d")
	harness.Omits(t, n.Weave("doctor").Exits(1, "overlaps the host's route").Stdout, "conflicts with this node") // one finding, not two
	n.Sh("%s", harness.WithKeys(`"ipam": {"subnet": "10.9.0.0/24"}`))
	n.Weave("install", "--range", "10.7.0.0/16", "--conf-dir", harness.ConfDir).Exits(0, "the range has no effect")
}

func TestLostSettingsNeverBecomeTheDefaultRange(t *testing.T) {
	for _, damage := range []string{"rm", "echo { >"} {
		n := harness.NewInstalledNode(t, "--range", "10.1.0.0/24")
		n.Sh("%s /var/lib/weave/node.json", damage)
		n.CNITool("add", n.NewPod()).Fails(0, "--range")
		n.Weave("doctor").Exits(1, "install --range CIDR")
		n.Weave("install", "--json").Exits(1, `"error": "`, "--range")
		n.Weave("install", "--range", "10.1.0.0/24").Exits(0)
		harness.Equal(t, "the address", fmt.Sprint(n.StartPod().Addrs), "[10.1.0.2]")
	}
}

func TestTheInstalledCopyDoesNotFixByEditingTheConflist(t *testing.T) {
	n := harness.NewInstalledNode(t)
	before := n.Sh("cat %s; rm %s/portmap %[2]s/weave-net", harness.ConflistPath, harness.BinDir)
	n.RunTool(n.Sh("echo %s/weave-plugin-*", harness.BinDir), nil, "doctor", "--fix").Exits(1, "linked", "release archive")
	harness.Equal(t, "the conflist", n.Sh("cat %s", harness.ConflistPath), before)
}

func TestInstallDoesNotShadowTheUsersOwnConfiguration(t *testing.T) {
	n := harness.NewBlankNode(t)
	n.Write(harness.ConfDir+"/20-mine.conflist",
		`{"cniVersion": "1.0.0", "name": "weave", "plugins": [{"type": "weave-net", "mtu": 1300}]}`)
	n.Weave("install").Exits(0, "20-mine.conflist uses weave-net already")
	harness.Equal(t, "the MTU", n.StartPod().Sh("cat /sys/class/net/eth0/mtu"), "1300")
}

func TestInstallTakesOtherDirectories(t *testing.T) {
	n := harness.NewBlankNode(t)
	dirs := []string{"--bin-dir", "/opt/kubernetes/bin", "--conf-dir", "/etc/kubernetes/cni/net.d"}
	for _, command := range []string{"install", "doctor"} {
		n.Weave(append(dirs, command)...).Exits(0)
	}
	n.CNITool("add", n.NewPod(), "CNI_PATH="+dirs[1], "NETCONFPATH="+dirs[3]).OK()
	n.Sh("test ! -e /opt/cni && test ! -e /etc/cni")
}

func TestTheLinksResolveUnderAnotherPath(t *testing.T) {
	n := harness.NewInstalledNode(t)
	n.Sh("mkdir /opt/weave-net; mount --bind /opt/cni /opt/weave-net; mount -t tmpfs tmpfs /opt/cni")
	n.StartPod("CNI_PATH=/opt/weave-net/bin")
}

func TestFiftyUpgradesFailNoCall(t *testing.T) {
	n := harness.NewInstalledNode(t)
	var done atomic.Bool
	harness.Parallel(3, 3, func(worker int) {
		if worker == 0 {
			defer done.Store(true)
			for i := range 50 {
				n.RunTool([]string{harness.PluginDir() + "/weave", otherVersion()}[i%2], nil, "install").Exits(0)
			}
			return
		}
		c, p := harness.ConfOf([]string{"weave-net", "weave-ipam"}[worker-1]), n.NewPod()
		for !done.Load() {
			for _, verb := range []string{"ADD", "DEL"} {
				call := n.Prepare(verb, c, p)
				call.Cmd.Path = filepath.Join(harness.BinDir, c.Plugin)
				call.Start().Wait().OK()
			}
		}
	})
	binary := n.Sh("cd %s; echo weave-plugin-*", harness.BinDir)
	harness.Mentions(t, binary, "-failpoints")
	harness.Equal(t, "the links", n.Sh("cd %s; echo $(readlink weave-net weave-ipam)", harness.BinDir), binary+" "+binary)
}

func TestAKilledInstallerLeavesAWorkingNodeOrNoConflist(t *testing.T) {
	for _, upgrade := range []bool{false, true} {
		step := 1
		for killed := true; killed; step++ {
			n := harness.NewBlankNode(t)
			if upgrade {
				n.Weave("install").Exits(0)
			}
			killed = n.RunTool(otherVersion(), []string{fmt.Sprint("WEAVE_FAILPOINT=kill:", step)},
				"install", "--range", "10.1.0.0/16").Status != 0
			if seen := n.Sh("ls %s/*.* 2>/dev/null || true", harness.ConfDir); seen != "" || upgrade {
				harness.Equal(t, "what the runtime sees", seen, harness.ConflistPath)
				n.StartAndStopAPod()
				n.Sh("test -x %s/loopback", harness.BinDir)
			}
			n.RunTool(otherVersion(), nil, "install").Exits(0)
			harness.Equal(t, "the drafts and binaries left",
				n.Sh("find /opt /etc/cni /var/lib -name '.*' -o -name 'weave-plugin-*' | wc -l"), "1")
		}
		if step < 8 {
			t.Fatal("the installer has only", step, "steps")
		}
	}
}

func TestARuntimeThatCannotSeeOurStateIsToldSo(t *testing.T) {
	n := harness.NewInstalledNode(t)
	n.Write("/var/lib/weave/node.json", `{"version": 1, "cluster": true}`)
	n.Weave("install").Exits(0)
	n.CNITool("add", n.NewPod()).Fails(0, "cluster", "/run/weave")
	n.StartRuntime("containerd", "mount -t tmpfs tmpfs /var/lib; mount -t tmpfs tmpfs /run")
	n.Weave("doctor").Exits(1, "lacks our /var/lib/weave", "lacks our /run/weave")
	n.Sh("mount -t tmpfs tmpfs /var/lib")
	n.CNITool("add", n.NewPod()).Fails(0, "mount /var/lib/weave and /run/weave")
	n.Weave("install", "--range", "10.1.0.0/16").Exits(1, "a cluster's node")
	n.WantAttached(0, 0)
}

func TestAReadOnlyDirectoryIsNamedWithItsFlag(t *testing.T) {
	n := harness.NewBlankNode(t)
	n.Sh("mkdir -p %[1]s; mount -t tmpfs -o ro tmpfs %[1]s", harness.BinDir)
	n.Weave("install").Exits(1, harness.BinDir, "read-only", "--bin-dir")
	harness.Equal(t, "the files", n.Files(), "")
}

func TestACompetitorIsNamedAndLeftAloneUnlessAsked(t *testing.T) {
	n := harness.NewBlankNode(t)
	n.Write(harness.ConfDir+"/10-flannel.conf", harness.Flannel)
	n.Write(harness.ConfDir+"/00-podman.conflist", `{"name": "podman", "plugins": [{"type": "bridge"}]}`)
	before := n.Files()
	n.Weave("install").Exits(0, "10-flannel.conf sorts first", "00-podman.conflist sorts first", "--exclusive")
	n.Weave("doctor", "--fix").Exits(1, "10-flannel.conf sorts before", "00-podman.conflist", "open /run/flannel/subnet.env")
	harness.Mentions(t, n.Files(), strings.Split(before, "\n")...)

	n.Weave("install", "--exclusive").Exits(0)
	n.Weave("doctor").Exits(0)
	n.Weave("uninstall").Exits(0, "restored")
	harness.Equal(t, "the files", n.Files(), before)
}

func TestAnUpgradeKeepsAnEditedConflistAndReplacesABrokenOne(t *testing.T) {
	n := harness.NewInstalledNode(t)
	whole := n.Sh("cat %s", harness.ConflistPath)
	edited := strings.Replace(whole, `"weave-net"`, `"weave-net", "mtu": 1300`, 1)
	for content, want := range map[string]string{edited: edited, "": whole, edited[:120]: whole} {
		n.Write(harness.ConflistPath, content)
		n.RunTool(otherVersion(), nil, "install").Exits(0)
		harness.Equal(t, "the conflist", n.Sh("cat %s", harness.ConflistPath), want)
	}
	harness.Equal(t, "the backup", n.Sh("cat %s.bak", harness.ConflistPath), strings.TrimSpace(edited[:120]))
}

func TestPodsStartWhateverPortmapThereIs(t *testing.T) {
	for versions, want := range map[string]string{`"0.4.0", "1.0.0"`: "portmap", `"0.3.1", "0.4.0"`: "1.1.0", "": "1.1.0"} {
		n := harness.NewBlankNode(t)
		n.Sh("cp %s/weave /opt/weave", harness.PluginDir()) // with no companions beside it
		if versions != "" {
			n.OldPortmap(versions)
		}
		installed := n.RunTool("/opt/weave", nil, "install").Exits(0, "loopback is missing")
		harness.Equal(t, "the offer with portmap "+versions, n.Sh("grep -o -e portmap -e 1.1.0 %s", harness.ConflistPath), want)
		harness.Equal(t, "the warning", strings.Contains(installed.Stderr, "host ports will not work"), want != "portmap")
		n.StartAndStopAPod()
	}
}

func TestUninstallRemovesOursAndNothingElse(t *testing.T) {
	harness.EachBackEndOn(t, harness.NewBlankNode, func(t *testing.T, n *harness.Node) {
		n.Sh(`mkdir -p %[1]s; cp %[2]s/portmap %[2]s/bridge %[1]s; mkdir /var/lib/weave; touch /var/lib/weave/weave-netdata.db
			ip link add cni0 type bridge
			for t in iptables ip6tables; do for table in filter nat mangle; do $t -t $table -N WEAVE; done; done
			iptables -A FORWARD -j WEAVE; iptables -t nat -A POSTROUTING -j WEAVE
			ip6tables -A FORWARD -j WEAVE; ip6tables -t nat -A POSTROUTING -j WEAVE
			echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding`, harness.BinDir, harness.PluginDir())
		files, kernel := n.Files(), n.Snapshot()
		n.Weave("install", "--range", "10.1.0.0/16,fd00::/64").Exits(0)
		p := n.StartPod()
		installed := n.Files()
		n.Weave("uninstall", "--conf-dir", "/opt/typo").Exits(1, "/opt/typo", "--conf-dir")
		n.Weave("uninstall").Exits(1, "pods are attached", "--force")
		harness.Equal(t, "the files after a refusal", n.Files(), installed)

		n.Weave("uninstall", "--force").Exits(0)
		harness.Equal(t, "the pod's addresses", len(p.HeldAddrs()), 0)
		harness.Equal(t, "the files", n.Files(), files)
		n.WantUnchanged(kernel)
		n.Weave("uninstall").Exits(0, "nothing to change")
	})
}

func TestUninstallKeepsWhatOthersMadeOrNeed(t *testing.T) {
	n := harness.NewInstalledNode(t)
	n.Sh("ip link add name weave type bridge; sed -i 's/snat/SNAT/' %s", harness.ConflistPath)
	n.StartAndStopAPod()
	n.Write(harness.ConfDir+"/20-flannel.conf", harness.Flannel)
	n.Weave("uninstall").Exits(0, "kept the bridge weave", "kept /opt/cni/bin/loopback")
	harness.Equal(t, "the files", n.Sh("echo $(ls %s %s)", harness.ConfDir, harness.BinDir),
		harness.ConfDir+": 10-weave.conflist.bak 20-flannel.conf "+harness.BinDir+": loopback")
	n.Link("weave")
}
