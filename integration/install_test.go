package integration

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
)

const flannel = `{"cniVersion": "0.3.1", "name": "cbr0", "type": "flannel"}`

// files describes all that install may touch.
func (n *node) files() string {
	return n.sh(`find /opt /etc/cni /var/lib/weave /run/weave ! -type d -printf '%%p %%m %%l ' -exec cksum {} ';' 2>/dev/null | sort`)
}

func (n *node) startAndStopAPod() {
	n.t.Helper()
	p := n.start()
	n.self().reachPod(p)
	n.cnitool("del", p).ok()
}

func otherVersion() string { return filepath.Join(failpointDir(), "weave") }

func TestInstallWritesEverythingInOrderAndOnlyOnce(t *testing.T) {
	n := newBlankNode(t)
	var outcome struct{ Changes, Warnings []string }
	n.runTool(pluginDir()+"/weave", []string{"IPALLOC_RANGE='10.1.2.3/16'"}, "install", "--json").exits(0).decode(&outcome)
	var order []string
	for _, change := range outcome.Changes {
		order = append(order, filepath.Base(strings.Fields(change)[1]))
	}
	binary := n.sh("readlink %s/weave-net", binDir)
	equal(t, "the steps", fmt.Sprint(order, outcome.Warnings),
		"[node.json weave-cni.settings "+binary+" weave-ipam weave-net loopback portmap 10-weave.conflist] []")
	equal(t, "the conflist", n.sh("cat %s", conflistPath), n.sh("cat %s/examples/10-weave.conflist", scratch))
	equal(t, "the pod's address", fmt.Sprint(n.start().addrs), "[10.1.0.2]")

	before := n.files()
	n.weave("install").exits(0, "nothing to change")
	n.weave("install", "--range", "10.0.0.0").exits(2, "-range", "no prefix length")
	equal(t, "the files", n.files(), before)
}

func TestInstallWarnsOfWhatWillGetInItsWay(t *testing.T) {
	n := newBlankNode(t)
	n.outside()
	n.runtime("crio", "", "--cni-config-dir", "/opt/net.d")
	n.weave("install", "--range", "192.0.0.0/16").exits(0, "overlaps the host's route 192.0.2.0/24", "reads configurations from /opt/net.d")
	omits(t, n.weave("doctor").exits(1, "overlaps the host's route").stdout, "conflicts with this node") // one finding, not two
	n.sh("%s", withKeys(`"ipam": {"subnet": "10.9.0.0/24"}`))
	n.weave("install", "--range", "10.7.0.0/16").exits(0, "the range has no effect")
}

func TestLostSettingsNeverBecomeTheDefaultRange(t *testing.T) {
	for _, damage := range []string{"rm", "echo { >"} {
		n := newInstalledNode(t, "--range", "10.1.0.0/24")
		n.sh("%s /var/lib/weave/node.json", damage)
		n.cnitool("add", n.newPod()).fails(0, "--range")
		n.weave("doctor").exits(1, "install --range CIDR")
		n.weave("install", "--json").exits(1, `"error": "`, "--range")
		n.weave("install", "--range", "10.1.0.0/24").exits(0)
		equal(t, "the address", fmt.Sprint(n.start().addrs), "[10.1.0.2]")
	}
}

func TestTheInstalledCopyDoesNotFixByEditingTheConflist(t *testing.T) {
	n := newInstalledNode(t)
	before := n.sh("cat %s; rm %s/portmap %[2]s/weave-net", conflistPath, binDir)
	n.runTool(n.sh("echo %s/weave-plugin-*", binDir), nil, "doctor", "--fix").exits(1, "linked", "release archive")
	equal(t, "the conflist", n.sh("cat %s", conflistPath), before)
}

func TestInstallDoesNotShadowTheUsersOwnConfiguration(t *testing.T) {
	n := newBlankNode(t)
	n.write(confDir+"/20-mine.conflist", `{"cniVersion": "1.0.0", "name": "weave", "plugins": [{"type": "weave-net", "mtu": 1300}]}`)
	n.weave("install").exits(0, "20-mine.conflist uses weave-net already")
	equal(t, "the MTU", n.start().sh("cat /sys/class/net/eth0/mtu"), "1300")
}

func TestInstallTakesOtherDirectories(t *testing.T) {
	n := newBlankNode(t)
	dirs := []string{"--bin-dir", "/opt/kubernetes/bin", "--conf-dir", "/etc/kubernetes/cni/net.d"}
	for _, command := range []string{"install", "doctor"} {
		n.weave(append(dirs, command)...).exits(0)
	}
	n.cnitool("add", n.newPod(), "CNI_PATH="+dirs[1], "NETCONFPATH="+dirs[3]).ok()
	n.sh("test ! -e /opt/cni && test ! -e /etc/cni")
}

func TestTheLinksResolveUnderAnotherPath(t *testing.T) {
	n := newInstalledNode(t)
	n.sh("mkdir /opt/weave-net; mount --bind /opt/cni /opt/weave-net; mount -t tmpfs tmpfs /opt/cni")
	n.start("CNI_PATH=/opt/weave-net/bin")
}

func TestFiftyUpgradesFailNoCall(t *testing.T) {
	n := newInstalledNode(t)
	var done atomic.Bool
	parallel(3, 3, func(worker int) {
		if worker == 0 {
			defer done.Store(true)
			for i := range 50 {
				n.runTool([]string{pluginDir() + "/weave", otherVersion()}[i%2], nil, "install").exits(0)
			}
			return
		}
		c, p := confOf([]string{"weave-net", "weave-ipam"}[worker-1]), n.newPod()
		for !done.Load() {
			for _, verb := range []string{"ADD", "DEL"} {
				call := n.prepare(verb, c, p)
				call.cmd.Path = filepath.Join(binDir, c.plugin)
				call.start().wait().ok()
			}
		}
	})
	binary := n.sh("cd %s; echo weave-plugin-*", binDir)
	mentions(t, binary, "-failpoints")
	equal(t, "the links", n.sh("cd %s; echo $(readlink weave-net weave-ipam)", binDir), binary+" "+binary)
}

func TestAKilledInstallerLeavesAWorkingNodeOrNoConflist(t *testing.T) {
	for _, upgrade := range []bool{false, true} {
		step := 1
		for killed := true; killed; step++ {
			n := newBlankNode(t)
			if upgrade {
				n.weave("install").exits(0)
			}
			killed = n.runTool(otherVersion(), []string{fmt.Sprint("WEAVE_FAILPOINT=kill:", step)}, "install", "--range", "10.1.0.0/16").status != 0
			if seen := n.sh("ls %s/*.* 2>/dev/null || true", confDir); seen != "" || upgrade {
				equal(t, "what the runtime sees", seen, conflistPath)
				n.startAndStopAPod()
				n.sh("test -x %s/loopback", binDir)
			}
			n.runTool(otherVersion(), nil, "install").exits(0)
			equal(t, "the drafts and binaries left", n.sh("find /opt /etc/cni /var/lib -name '.*' -o -name 'weave-plugin-*' | wc -l"), "1")
		}
		if step < 8 {
			t.Fatal("the installer has only", step, "steps")
		}
	}
}

func TestARuntimeThatCannotSeeOurStateIsToldSo(t *testing.T) {
	n := newInstalledNode(t)
	n.write("/var/lib/weave/node.json", `{"version": 1, "cluster": true}`)
	n.weave("install").exits(0)
	n.cnitool("add", n.newPod()).fails(0, "cluster", "/run/weave")
	n.runtime("containerd", "mount -t tmpfs tmpfs /var/lib; mount -t tmpfs tmpfs /run")
	n.weave("doctor").exits(1, "lacks our /var/lib/weave", "lacks our /run/weave")
	n.sh("mount -t tmpfs tmpfs /var/lib")
	n.cnitool("add", n.newPod()).fails(0, "mount /var/lib/weave and /run/weave")
	n.weave("install", "--range", "10.1.0.0/16").exits(1, "a cluster's node")
	n.wantAttached(0, 0)
}

func TestAReadOnlyDirectoryIsNamedWithItsFlag(t *testing.T) {
	n := newBlankNode(t)
	n.sh("mkdir -p %[1]s; mount -t tmpfs -o ro tmpfs %[1]s", binDir)
	n.weave("install").exits(1, binDir, "read-only", "--bin-dir")
	equal(t, "the files", n.files(), "")
}

func TestACompetitorIsNamedAndLeftAloneUnlessAsked(t *testing.T) {
	n := newBlankNode(t)
	n.write(confDir+"/10-flannel.conf", flannel)
	n.write(confDir+"/00-podman.conflist", `{"name": "podman", "plugins": [{"type": "bridge"}]}`)
	before := n.files()
	n.weave("install").exits(0, "10-flannel.conf sorts first", "00-podman.conflist sorts first", "--exclusive")
	n.weave("doctor", "--fix").exits(1, "10-flannel.conf sorts before", "00-podman.conflist", "open /run/flannel/subnet.env")
	mentions(t, n.files(), strings.Split(before, "\n")...)

	n.weave("install", "--exclusive").exits(0)
	n.weave("doctor").exits(0)
	n.weave("uninstall").exits(0, "restored")
	equal(t, "the files", n.files(), before)
}

func TestAnUpgradeKeepsAnEditedConflistAndReplacesABrokenOne(t *testing.T) {
	n := newInstalledNode(t)
	whole := n.sh("cat %s", conflistPath)
	edited := strings.Replace(whole, `"weave-net"`, `"weave-net", "mtu": 1300`, 1)
	for content, want := range map[string]string{edited: edited, "": whole, edited[:120]: whole} {
		n.write(conflistPath, content)
		n.runTool(otherVersion(), nil, "install").exits(0)
		equal(t, "the conflist", n.sh("cat %s", conflistPath), want)
	}
	equal(t, "the backup", n.sh("cat %s.bak", conflistPath), strings.TrimSpace(edited[:120]))
}

// oldPortmap installs one that speaks only the given versions.
func (n *node) oldPortmap(versions string) {
	n.sh("rm -f %s/portmap", binDir)
	n.script(binDir+"/portmap", fmt.Sprintf(`[ $CNI_COMMAND != VERSION ] || exec echo '{"supportedVersions": [%[1]s]}'
		config=$(cat); for v in $(echo '%[1]s' | tr , ' '); do
			case $config in *'"cniVersion":'$v*) echo "$config" | %[2]s/portmap; exit;; esac
		done; exit 1`, versions, pluginDir()))
}

func TestPodsStartWhateverPortmapThereIs(t *testing.T) {
	for versions, want := range map[string]string{`"0.4.0", "1.0.0"`: "portmap", `"0.3.1", "0.4.0"`: "1.1.0", "": "1.1.0"} {
		n := newBlankNode(t)
		n.sh("cp %s/weave /opt/weave", pluginDir()) // with no companions beside it
		if versions != "" {
			n.oldPortmap(versions)
		}
		installed := n.runTool("/opt/weave", nil, "install").exits(0, "loopback is missing")
		equal(t, "the offer with portmap "+versions, n.sh("grep -o -e portmap -e 1.1.0 %s", conflistPath), want)
		equal(t, "the warning", strings.Contains(installed.stderr, "host ports will not work"), want != "portmap")
		n.startAndStopAPod()
	}
}

func TestUninstallRemovesOursAndNothingElse(t *testing.T) {
	eachBackEndOn(t, newBlankNode, func(t *testing.T, n *node) {
		n.sh(`mkdir -p %[1]s; cp %[2]s/portmap %[2]s/bridge %[1]s; mkdir /var/lib/weave; touch /var/lib/weave/weave-netdata.db
			ip link add cni0 type bridge; for t in iptables ip6tables; do for table in filter nat; do $t -t $table -N WEAVE; done; done
			iptables -A FORWARD -j WEAVE; iptables -t nat -A POSTROUTING -j WEAVE; ip6tables -A FORWARD -j WEAVE; ip6tables -t nat -A POSTROUTING -j WEAVE
			echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding`, binDir, pluginDir())
		files, kernel := n.files(), n.snapshot()
		n.weave("install", "--range", "10.1.0.0/16,fd00::/64").exits(0)
		p := n.start()
		installed := n.files()
		n.weave("uninstall", "--conf-dir", "/opt/typo").exits(1, "/opt/typo", "--conf-dir")
		n.weave("uninstall").exits(1, "pods are attached", "--force")
		equal(t, "the files after a refusal", n.files(), installed)

		n.weave("uninstall", "--force").exits(0)
		equal(t, "the pod's addresses", len(p.held()), 0)
		equal(t, "the files", n.files(), files)
		n.wantUnchanged(kernel)
		n.weave("uninstall").exits(0, "nothing to change")
	})
}

func TestUninstallKeepsWhatOthersMadeOrNeed(t *testing.T) {
	n := newInstalledNode(t)
	n.sh("ip link add name weave type bridge; sed -i 's/snat/SNAT/' %s", conflistPath)
	n.startAndStopAPod()
	n.write(confDir+"/20-flannel.conf", flannel)
	n.weave("uninstall").exits(0, "kept the bridge weave", "kept /opt/cni/bin/loopback")
	equal(t, "the files", n.sh("echo $(ls %s %s)", confDir, binDir), confDir+": 10-weave.conflist.bak 20-flannel.conf "+binDir+": loopback")
	n.link("weave")
}
