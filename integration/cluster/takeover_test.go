//go:build e2e

package cluster

import (
	"fmt"
	"testing"

	"github.com/vishvananda/netlink"

	"weave-cni/integration/harness"
)

// oldWeave is what Weave Net leaves, but for its datapath.
const oldWeave = `ip link add weave mtu 1376 up type bridge; ip address add %s/12 dev weave
	ip link add vethwe-bridge master weave up type veth peer name vethwe-datapath
	mkdir -p /var/lib/weave /opt/cni/bin /etc/cni/net.d; touch /var/lib/weave/weave-netdata.db
	cp /bin/false /opt/cni/bin/weave-plugin-2.8.1; ln -s weave-plugin-2.8.1 /opt/cni/bin/weave-net
	echo '{"cniVersion": "0.3.0", "name": "weave", "plugins": [{"name": "weave", "type": "weave-net", "hairpinMode": true},
		{"type": "portmap", "capabilities": {"portMappings": true}, "snat": true}]}' >/etc/cni/net.d/10-weave.conflist
	ip xfrm policy add src 172.30.0.1 dst 172.30.0.2 proto udp dir out mark 0x20000 mask 0x20000
	iptables-%s-restore <<-END
	*mangle
	-N WEAVE-CANARY
	-N WEAVE-IPSEC-OUT
	-A OUTPUT -j WEAVE-IPSEC-OUT
	COMMIT
	*nat
	-N WEAVE
	-A POSTROUTING -j WEAVE
	-A WEAVE -m set --match-set weaver-no-masq-local dst -m comment --comment "Prevent SNAT to locally running containers" -j RETURN
	-A WEAVE ! -s 10.32.0.0/12 -d 10.32.0.0/12 -j MASQUERADE
	COMMIT
	*filter
	-N WEAVE-NPC
	-N WEAVE-NPC-DEFAULT
	-N WEAVE-NPC-EGRESS
	-A INPUT -d 127.0.0.1/32 -p tcp -m tcp --dport 6784 -m addrtype ! --src-type LOCAL \
		-m conntrack ! --ctstate RELATED,ESTABLISHED -m comment --comment "Block non-local access" -j DROP
	-A INPUT -i weave -j WEAVE-NPC-EGRESS
	-A INPUT -p tcp --dport 23 -j DROP
	-A FORWARD -i weave -m comment --comment "NOTE: this must go before '-j KUBE-FORWARD'" -j WEAVE-NPC-EGRESS
	-A FORWARD -o weave -m comment --comment "NOTE: this must go before '-j KUBE-FORWARD'" -j WEAVE-NPC
	-A FORWARD -o weave -m state --state NEW -j NFLOG --nflog-group 86
	-A FORWARD -o weave -j DROP
	-A FORWARD -i weave ! -o weave -j ACCEPT
	-A FORWARD -o weave -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
	-A OUTPUT ! -p esp -m policy --dir out --pol none -m mark --mark 0x20000/0x20000 -j DROP
	-A WEAVE-NPC -m state --state NEW -j WEAVE-NPC-DEFAULT
	COMMIT
	END`

func checkTakeover(t *testing.T, addOldDatapath func(*harness.Node)) {
	c := harness.NewCluster(t)
	// The third has not been upgraded yet, and has a pod in the block that the first would like.
	nodes := []*harness.Member{c.PlugIn().Register(), c.PlugIn().Register(), c.PlugIn().Register()}
	for i, m := range nodes {
		m.Enter()
		m.Must(netlink.IpsetCreate("weaver-no-masq-local", "hash:net", netlink.IpsetCreateOptions{}))
		m.Sh(oldWeave, []string{"10.32.0.1", "10.40.0.0", "10.44.0.0"}[i], []string{"nft", "legacy", "nft"}[i])
		addOldDatapath(m.Node)
	}
	old := []*harness.Pod{
		nodes[0].OldPod("a", "10.32.0.2"), nodes[0].OldPod("b", "10.32.0.3"), nodes[0].OldPod("c", "10.32.0.70"),
		nodes[1].OldPod("d", "10.40.0.1"), nodes[2].OldPod("e", "10.32.0.71"),
	}
	nodes[0].UsePlainIPTables()
	c.AwaitMesh(nodes[0].StartAgent(), nodes[1].StartAgent())
	for i, m := range nodes[:2] {
		left := m.Sh("%s; ip link; ls /var/lib/weave /opt/cni/bin; ip xfrm policy", []string{"iptables-save", "iptables-legacy-save"}[i])
		for _, trace := range []string{"NPC", "CANARY", "IPSEC", ":WEAVE ", "NFLOG", "-o weave -j DROP",
			"0x20000", "6784", "datapath", "vethwe-", "netdata", "2.8.1"} {
			harness.Omits(t, left, trace)
		}
		harness.Mentions(t, left, "--dport 23 -j DROP")
		sets, err := netlink.IpsetListAll()
		harness.Equal(t, "the ipsets", fmt.Sprint(sets, err), "[] <nil>")
	}
	harness.Mentions(t, fmt.Sprint(c.Blocks()["node1"]), "10.32.0.0/26")
	harness.Omits(t, fmt.Sprint(c.Blocks()), "10.32.0.64/26")
	fresh := append(nodes[0].AttachAll(harness.Conf(), 70), nodes[1].StartPod())
	wantDistinct(t, append(fresh, old...))
	fresh[0].ReachPod(fresh[70])
	old[0].ReachPod(old[1])
	nodes[0].Weave("doctor").Exits(0, "default/a (10.32.0.2) needs a restart", "kubectl delete pod -n default b", "default/c")

	// They stay under policy until then.
	c.ApplyPolicy("default", "deny", `{"podSelector": {}, "policyTypes": ["Ingress"]}`)
	nodes[0].AwaitPolicies(1)
	old[0].CannotReach(old[1], old[1].Addrs[0])
	nodes[0].Self().ReachPod(old[1])

	nodes[0].Call("DEL", harness.Conf(), old[0]).OK()
	old[0].Unmount()
	nodes[0].Eventually("one is off the list", func() bool { return len(nodes[0].Report().StalePods) == 2 })
}
