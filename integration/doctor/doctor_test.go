package doctor

import (
	"fmt"
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

func TestAHealthyNodeGivesNoFinding(t *testing.T) {
	harness.EachBackEndOn(t, harness.NewBlankNode, func(t *testing.T, n *harness.Node) {
		n.Outside()
		n.Sh("iptables -P FORWARD DROP")
		n.Weave("install", "--range", "10.1.0.0/24,fd00::/64").Exits(0)
		n.Write("/etc/docker-containerd.toml", "disabled_plugins = [\"cri\"]\n[plugins.cri.cni]\nbin_dir = \"/elsewhere\"")
		n.StartRuntime("containerd", "", "--config", "/etc/docker-containerd.toml")
		n.Write(harness.ConfDir+"/00-multus.conf", `{"name": "multus", "type": "multus-shim"}`)
		n.StartRuntime("containerd", "")
		n.StartRuntime("kubelet", "mount -t tmpfs tmpfs /opt/cni") // it leaves CNI to containerd
		n.WantHealthy()
		n.StartPod()
		before, files := n.Snapshot(), n.Sh("find /opt /etc/cni /var/lib/weave -type f -exec cksum {} +")
		n.Weave("doctor").Exits(0, "reached 10.1.0.1, a second pod, the way out by eth0; reached fd00::1, a second pod", "Pods can start")
		n.WantHealthy()
		n.WantUnchanged(before)
		harness.Equal(t, "the files", n.Sh("find /opt /etc/cni /var/lib/weave -type f -exec cksum {} +"), files)
	})
}

// How a finding is repaired.
const (
	byHand   = iota
	byRemedy // its command does it, as printed
	byFix    // and so does --fix
)

type fault struct {
	name     string
	damage   any // a script, or a func(*node, *pod)
	status   int
	words    []string
	repaired int
}

func runtimeWith(name, setUp string, args ...string) func(*harness.Node, *harness.Pod) {
	return func(n *harness.Node, _ *harness.Pod) { n.StartRuntime(name, setUp, args...) }
}

const hideBin = "mount -t tmpfs tmpfs " + harness.BinDir

var faults = []fault{
	{"plugin missing", "rm /opt/cni/bin/weave-net", 1,
		[]string{`failed to find plugin "weave-net" in path [/opt/cni/bin]`, "is missing"}, byFix},
	{"plugin dangling", "rm /opt/cni/bin/weave-plugin-*", 1, []string{"weave-net is a dangling link"}, byFix},
	{"plugin not executable", "chmod -x /opt/cni/bin/weave-plugin-*", 1, []string{"permission denied", "is not executable"}, byFix},
	{"loopback missing", "rm /opt/cni/bin/loopback", 1, []string{`failed to find plugin "loopback"`}, byFix},
	{"portmap missing", "rm /opt/cni/bin/portmap", 1, []string{`failed to find plugin "portmap"`}, byFix},
	{"weave-portmap missing", "rm /opt/cni/bin/weave-portmap", 1, []string{`failed to find plugin "weave-portmap"`}, byFix},
	{"IPAM plugin missing", harness.WithKeys(`"ipam": {"type": "whereabouts"}`), 1,
		[]string{`failed to find plugin "whereabouts"`}, byHand},
	{"kubelet lacks the mount", runtimeWith("kubelet", hideBin), 1,
		[]string{`plugin "weave-net"`, "kubelet (pid", "-v /opt/cni/bin:/opt/cni/bin"}, byHand},
	{"containerd lacks the mount", runtimeWith("containerd", hideBin), 1, []string{"containerd (pid", "lacks our /opt/cni/bin"}, byHand},
	{"CRI-O lacks the configuration", runtimeWith("crio", "mount -t tmpfs tmpfs /etc/cni"), 1,
		[]string{"cni config uninitialized", "lacks our /etc/cni/net.d"}, byHand},
	{"a link dangles for the runtime", func(n *harness.Node, _ *harness.Pod) {
		n.Sh("mkdir /opt/away; mv /opt/cni/bin/loopback /opt/away; ln -s /opt/away/loopback /opt/cni/bin")
		n.StartRuntime("containerd", "mount -t tmpfs tmpfs /opt/away")
	}, 1, []string{"loopback is missing in the mount namespace of containerd"}, byHand},
	{"containerd reads other directories", func(n *harness.Node, _ *harness.Pod) {
		n.Write("/etc/containerd/config.toml",
			"imports = [\"conf.d/*.toml\"]\n[plugins.\"io.containerd.grpc.v1.cri\".cni]\n  bin_dir = \"/opt/lib/cni\"\n")
		n.Write("/etc/containerd/conf.d/cni.toml", "[plugins.cri.cni]\nconf_dir = '/opt/net.d'")
		n.StartRuntime("containerd", "")
	}, 1, []string{"looks for plugins in [/opt/lib/cni]", "reads configurations from /opt/net.d",
		"install --bin-dir /opt/lib/cni --conf-dir /opt/net.d"}, byRemedy},
	{"CRI-O reads other directories", func(n *harness.Node, _ *harness.Pod) {
		n.Write("/etc/crio/crio.conf.d/10-net.conf", "[crio.network]\nplugin_dirs = [\n\"/opt/libexec/cni\",\n]")
		n.StartRuntime("crio", "")
	}, 1, []string{"looks for plugins in [/opt/libexec/cni]"}, byHand},
	{"kubelet reads other directories", runtimeWith("kubelet", "", "--cni-conf-dir=/opt/net.d"), 1, []string{"from /opt/net.d"}, byHand},

	{"no configuration", "rm " + harness.ConflistPath, 1, []string{"cni config uninitialized", "no configuration"}, byFix},
	{"empty configuration", ": >" + harness.ConflistPath, 1, []string{"it is empty"}, byRemedy},
	{"bad JSON", harness.EditConflist(`"weave",`, `"weave"`), 1, []string{"does not parse", "line 5, column 3"}, byHand},
	{"byte-order mark", `sed -i '1s/^/\xEF\xBB\xBF/' ` + harness.ConflistPath, 1, []string{"byte-order mark"}, byRemedy},
	{"wrong extension", "mv " + harness.ConflistPath + " " + harness.ConfDir + "/10-weave.conf", 1,
		[]string{"must end in .conflist"}, byHand},
	{"bad value", harness.WithKeys(`"mtu": "1400"`), 1, []string{`mtu "1400"`}, byHand},
	{"bad settings", `echo '{"version": 1, "range": "10.1.0.0"}' >/var/lib/weave/node.json`, 1,
		[]string{"node.json", "no prefix length"}, byHand},
	{"another sorts first", "echo '" + harness.Flannel + "' >" + harness.ConfDir + "/05-flannel.conf",
		1, []string{"open /run/flannel/subnet.env", "05-flannel.conf"}, byRemedy},
	{"a plugin is too old", func(n *harness.Node, _ *harness.Pod) { n.OldPortmap(`"1.0.0"`) }, 1,
		[]string{"incompatible CNI versions", "1.1.0, which /opt/cni/bin/portmap"}, byHand},
	{"misspelt keys", harness.WithKeys(`"hairpin": false, "subnet": "x", "ipam": {"rangStart": "x"}`),
		0, []string{`"hairpinMode"`, `"ipam.subnet"`, `"rangeStart"`}, byHand},

	{"a route inside the range", "ip route add 10.1.0.8/30 dev eth0", 1,
		[]string{"10.1.0.0/28 overlaps the host's route 10.1.0.8/30 dev eth0"}, byHand},
	{"a blackhole inside the range", "ip route add blackhole 10.1.0.8/30", 1, []string{"blackhole route 10.1.0.8/30"}, byRemedy},
	{"a wider route", "ip route add 10.0.0.0/8 via " + harness.Outside4, 0, []string{"overlaps the host's route 10.0.0.0/8 via"}, byHand},
	{"nearly full", func(n *harness.Node, _ *harness.Pod) { n.AttachAll(harness.Conf(), 11) }, 0,
		[]string{"nearly full: 12 used, 1 free"}, byHand},
	{"full", func(n *harness.Node, _ *harness.Pod) { n.AttachAll(harness.Conf(), 12) }, 1,
		[]string{"no free address in 10.1.0.0/28"}, byHand},
	{"leaked lease", func(n *harness.Node, _ *harness.Pod) {
		n.Attach(harness.Conf()).Vanish()
	}, 0, []string{"leaked lease", "10.1.0.3"}, byFix},
	{"leaked lease of weave-ipam", func(n *harness.Node, _ *harness.Pod) {
		n.Attach(harness.ConfOf("weave-ipam")).Destroy()
	}, 0, []string{"leaked lease", "CNI_COMMAND=DEL"}, byRemedy},
	{"lost interface", func(_ *harness.Node, p *harness.Pod) { p.Sh("ip link delete eth0") }, 1,
		[]string{`Device "eth0" does not exist`, "kubectl delete pod -n shop web"}, byHand},
	{"inconsistent store", "rm -r /run/weave/*/leases/*", 0, []string{"inconsistent", "10.1.0.2"}, byFix},

	{"forwarding off", "echo 0 >/proc/sys/net/ipv4/ip_forward", 1, []string{"forwarding is off"}, byFix},
	{"rules missing", "iptables -t nat -F; iptables -F FORWARD", 1, []string{"WEAVE-NAT-", "jump to it from FORWARD"}, byFix},
	{"bridge deleted", "ip link delete weave", 1, []string{`bridge "weave" is missing`}, byFix},
	{"a host veth off the bridge", "ip link set $(ls /sys/class/net/weave/brif) nomaster", 1, []string{"is not on the bridge"}, byFix},
	{"a host veth down", "ip link set $(ls /sys/class/net/weave/brif) down", 1, []string{"is down"}, byFix},
	{"a host veth down and off the bridge", "ip link set $(ls /sys/class/net/weave/brif) down nomaster", 1, []string{"is down"}, byFix},
	{"a pod without its address", func(_ *harness.Node, p *harness.Pod) {
		p.Sh("ip address flush dev eth0")
	}, 0, []string{"shop/web, eth0 lacks its address"}, byHand},
	{"a DROP above our jump", "iptables -I FORWARD -j DROP", 1, []string{"-A FORWARD -j DROP comes before our jump"}, byRemedy},
	{"a misspelt type", harness.EditConflist("weave-net", "weave_net"), 1, []string{`failed to find plugin "weave_net"`}, byHand},
	{"DROP in the other back end", "iptables-legacy -P FORWARD DROP", 1, []string{"split between back ends", "iptables-legacy"}, byRemedy},
	{"kube-proxy in the other back end", "iptables-legacy -t nat -N KUBE-SERVICES", 0,
		[]string{"split between back ends", "update-alternatives"}, byHand},
	{"ours in the other back end", func(n *harness.Node, _ *harness.Pod) {
		n.UseLegacyIPTables()
		n.Sh("iptables -P FORWARD DROP")
	}, 1, []string{"uses legacy, but iptables-nft -t filter holds ours"}, byFix},
	{"uplink's MTU", "ip link set eth0 mtu 1400", 0, []string{"pods get MTU 1500", "eth0 has 1400"}, byHand},
	{"bridge's MTU", harness.WithKeys(`"mtu": 1500`) + "; ip link set weave mtu 1300", 0,
		[]string{"mtu 1500, but the bridge weave has 1300"}, byRemedy},
	{"neighbour table", func(n *harness.Node, _ *harness.Pod) {
		// The real cap is the whole machine's, so the node is shown a small one.
		n.Sh(`cd /proc/sys/net/ipv4; mount -t tmpfs tmpfs neigh; mkdir neigh/default; echo 20 >neigh/default/gc_thresh3
			for i in $(seq 10 27); do ip neigh add 192.0.2.$i lladdr 02:00:00:00:00:01 dev eth0; done`)
	}, 0, []string{"neighbour table is near its cap", "of 20 entries", "gc_thresh3=160"}, byHand},
	{"Weave Net's leftovers", "ip link add vethwe-bridge type veth; touch /var/lib/weave/weave-netdata.db",
		0, []string{"Weave Net left", "vethwe-bridge"}, byRemedy},
	{"Weave Net's DROP", "iptables -I FORWARD -o weave -j DROP", 1, []string{"-o weave -j DROP"}, byRemedy},
	{"flannel's leftovers", "ip link add flannel.1 type veth; mkdir /run/flannel; touch /run/flannel/subnet.env",
		0, []string{"flannel left", "flannel.1"}, byRemedy},

	{"the probe cannot attach", harness.WithKeys(`"ipam": {"routes": [{"dst": "0.0.0.0/0", "gw": "203.0.113.1"}]}`),
		1, []string{"failed (add)", "203.0.113.1"}, byHand},
	{"the gateway is cut off", "nft 'add table bridge t; add chain bridge t c { type filter hook input priority 0; policy drop; }'",
		1, []string{"10.1.0.1 does not answer"}, byHand},
}

func (b fault) node(t *testing.T) (n *harness.Node, outside, p *harness.Pod) {
	n = harness.NewInstalledNode(t, "--range", "10.1.0.0/28")
	outside, p = n.Outside(), n.StartPod("CNI_ARGS=K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web")
	if script, ok := b.damage.(string); ok {
		n.Sh("%s", script)
	} else {
		b.damage.(func(*harness.Node, *harness.Pod))(n, p)
	}
	return n, outside, p
}

func TestTheDoctorNamesTheCauseAndItsRemedyWorks(t *testing.T) {
	for _, b := range faults {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			n, _, _ := b.node(t)
			before := n.Snapshot()
			findings := n.Diagnose(b.status)
			harness.Mentions(t, fmt.Sprint(findings), b.words...)
			if b.status != 0 { // otherwise the probe has run, and ADD repairs what it meets
				n.WantUnchanged(before)
			}
			for _, f := range findings {
				if f.Symptom == "" || f.Cause == "" || f.Remedy == "" {
					t.Errorf("incomplete: %+v", f)
				}
			}
			if b.repaired != byHand {
				n.Sh("%s", harness.Harmless(t, findings[0].Remedy))
				n.WantHealthy()
			}
			if b.repaired == byFix {
				n, outside, p := b.node(t)
				if fixed := n.Weave("doctor", "--fix").Exits(0); !strings.HasPrefix(fixed.Stdout, "fixed") {
					t.Fatal("it does not say what it did:", fixed.Stdout)
				}
				n.WantHealthy()
				p.Reach(outside, harness.Outside4)
			}
		})
	}
}

func TestTheProbeUsesTheRuntimesRange(t *testing.T) {
	n := harness.NewInstalledNode(t)
	env := n.Env
	n.Env = append(n.Env, "IPALLOC_RANGE=10.7.0.0/24")
	n.StartRuntime("containerd", "")
	n.Env = env
	n.Weave("doctor").Exits(0, "reached 10.7.0.1")
}

func TestTheDoctorMissesIPTables(t *testing.T) {
	n := harness.NewInstalledNode(t)
	n.HideIPTables("nft", "legacy")
	n.Weave("doctor").Exits(1, "iptables is not installed", "apt-get install iptables")
}

func TestAHostMayHaveOnlyPlainIPTables(t *testing.T) {
	n := harness.NewInstalledNode(t)
	n.UsePlainIPTables()
	n.WantHealthy()
	n.Weave("uninstall").Exits(0)
	harness.Omits(t, n.Sh("iptables-save"), "WEAVE")
}
