package plugin

import (
	"fmt"
	"testing"

	"weave-cni/integration/harness"
)

// These are about a gateway that is outside ipam.subnet, as Weave Net allows.

const outerGateway = `"ipam": {"subnet": "10.32.127.0/24", "gateway": "10.32.0.1"}`

func TestAGatewayOutsideTheSubnetWorksAndIsRepaired(t *testing.T) {
	for _, c := range []struct{ subnet, gateway, first, other, outside string }{
		{"10.32.127.0/24", "10.32.0.1", "10.32.127.1/24", "10.32.128.0/24", harness.Outside4},
		{"fd00:32:7f::/64", "fd00:32::1", "fd00:32:7f::1/64", "fd00:32:80::/64", harness.Outside6},
	} {
		t.Run(c.gateway, func(t *testing.T) {
			t.Parallel()
			const format = `"ipam": {"subnet": %q, "gateway": %q}`
			n, keys := harness.NewInstalledNode(t), fmt.Sprintf(format, c.subnet, c.gateway)
			n.Sh("%s", harness.WithKeys(keys))
			conf, otherConf := harness.Conf(keys), harness.Conf(`"name": "other"`, fmt.Sprintf(format, c.other, c.gateway))
			outside, p := n.Outside(), n.NewPod()
			added := n.Call("ADD", conf, p).OK()
			harness.Equal(t, "the address and gateway", added.Address()+" "+added.IPs[0].Gateway, c.first+" "+c.gateway)
			harness.Mentions(t, p.Sh("ip route show table all"), "\n"+c.gateway+" dev eth0")
			other := n.Attach(otherConf)
			wantWorking := func() {
				t.Helper()
				p.Reach(n.Self(), c.gateway)
				p.Reach(outside, c.outside)
				harness.Equal(t, "the source in another subnet", p.Reach(other, other.Addrs[0]), p.Addrs[0].String())
				n.Self().ReachPod(p)
				n.Call("CHECK", conf.After(added), p).OK()
				n.WantHealthy()
			}
			wantWorking()

			for _, damage := range []string{"ip route delete " + c.subnet, "ip address flush dev weave to " + c.gateway} {
				n.Sh("%s", damage)
				n.Call("CHECK", conf.After(added), p).Fails(101, `the bridge "weave" lacks`)
				n.Diagnose(1)
				n.Weave("doctor", "--fix").Exits(0, "fixed")
				wantWorking()
			}
			for _, damage := range []string{"ip link set weave down", "ip link delete weave"} {
				n.Sh("%s", damage)
				n.Attach(otherConf)
				wantWorking()
			}
		})
	}
}

func TestASubnetSharesTheGatewayOfTheWholeRange(t *testing.T) {
	confs := []harness.Config{harness.Conf(), harness.Conf(`"name": "part"`, outerGateway)}
	for first := range confs {
		n := harness.NewNode(t)
		outside, a, b := n.Outside(), n.Attach(confs[first]), n.Attach(confs[1-first])
		a.ReachPod(b)
		b.ReachPod(a)
		a.Reach(outside, harness.Outside4)
		b.Reach(outside, harness.Outside4)
	}
}

func TestAGatewayOutsideTheSubnetMayBeARouter(t *testing.T) {
	n := harness.NewNode(t)
	router := addLAN(n)
	router.Sh("ip route add 10.1.0.0/24 dev lan")
	c := harness.Conf(`"bridge": "br0", "ipam": {"subnet": "10.1.0.0/24", "gateway": "192.168.7.1", "routes": []}`)
	n.Call("ADD", c, n.NewPod()).Fails(7, `"isGateway": false`)
	n.Attach(c.With(`"isGateway": false`)).Reach(router, "192.168.7.1")
	harness.Equal(t, "the gateway from weave-ipam",
		n.Call("ADD", harness.ConfOf("weave-ipam", outerGateway), n.NewPod()).OK().IPs[0].Gateway, "10.32.0.1")
}

func TestAGatewayOutsideTheSubnetIsNotTakenFromAnotherNetwork(t *testing.T) {
	n := newGrantedNode(t, "gateway 10.40.0.1/12\nblock 10.40.0.0/26")
	n.Outside()
	via := func(gateway string) harness.Config {
		return harness.Conf(fmt.Sprintf(`"ipam": {"subnet": "10.1.0.0/24", "gateway": %q}`, gateway))
	}
	before := n.Snapshot()
	n.Call("ADD", via("192.0.2.7"), n.NewPod()).Fails(7, "192.0.2.7", "192.0.2.0/24")
	n.Call("ADD", via("10.32.0.1"), n.NewPod()).Fails(7, "ipam.gateway", "cluster's range")
	n.WantUnchanged(before)
	n.Attach(via(harness.Node4)).Reach(n.Self(), harness.Node4)
}
