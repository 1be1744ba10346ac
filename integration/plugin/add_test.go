package plugin

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"weave-cni/integration/harness"
)

func TestWeavesStockConflistWorksUnchanged(t *testing.T) {
	for _, head := range []string{`"cniVersion": "0.3.0"`, `"cniVersion": "1.0.0", "disableCheck": true`} {
		n := harness.NewNode(t)
		outside := n.Outside()
		n.Write("/run/net.d/10-weave.conflist", `{`+head+`, "name": "weave", "plugins": [
			{"name": "weave", "type": "weave-net", "hairpinMode": true},
			{"type": "portmap", "capabilities": {"portMappings": true}, "snat": true}]}`)
		a, b := n.NewPod(), n.NewPod()
		harness.Equal(t, "the first address", n.CNITool("add", a).OK().Address(), "10.32.0.2/12")
		harness.Equal(t, "the second address", n.CNITool("add", b).OK().Address(), "10.32.0.3/12")
		a.Sh("ping -c 1 -W 10 10.32.0.3")
		harness.Equal(t, "the source between pods", b.Reach(a, "10.32.0.2"), "10.32.0.3")
		harness.Equal(t, "the source outside", a.Reach(outside, harness.Outside4), harness.Node4)
		n.CNITool("del", a).OK()
		n.CNITool("del", b).OK()
		n.WantAttached(0, 0)
	}
}

func TestEveryVersionAttachesAndDetaches(t *testing.T) {
	n := harness.NewNode(t)
	var supported struct{ SupportedVersions []string }
	n.Must(json.Unmarshal(n.Call("VERSION", harness.Conf(), nil).OK().Stdout.Bytes(), &supported))
	harness.Equal(t, "VERSION", fmt.Sprint(supported.SupportedVersions), "[0.1.0 0.2.0 0.3.0 0.3.1 0.4.0 1.0.0 1.1.0]")
	for i, version := range append(supported.SupportedVersions, "") {
		key, want := fmt.Sprintf(`"cniVersion": %q, `, version), version
		if version == "" {
			key, want = "", "0.1.0"
		}
		n.Write("/run/net.d/10-weave.conf", `{`+key+`"name": "weave", "type": "weave-net", `+harness.DualStack+`}`)
		p := n.NewPod()
		added := n.CNITool("add", p).OK()
		harness.Equal(t, "the result's version", added.CNIVersion, want)
		harness.Mentions(t, added.Stdout.String(), fmt.Sprintf(`"10.32.0.%d/12"`, i+2), fmt.Sprintf(`"fd00:32::%d/64"`, i+2),
			`"0.0.0.0/0"`, `"::/0"`)
		p.Reach(n.Self(), "10.32.0.1")
		if want >= "0.4.0" {
			n.CNITool("check", p).OK()
		}
		n.CNITool("del", p).OK()
		n.WantAttached(0, 0)
	}
}

func TestTheResultDescribesWhatWasMade(t *testing.T) {
	n := harness.NewNode(t)
	p := n.NewPod()
	added := n.Call("ADD",
		harness.Conf(harness.DualStack, `"dns": {"nameservers": ["10.96.0.10"], "search": ["svc"]}`, `"unknown": [1, {}]`), p).OK()
	if !regexp.MustCompile(`^vethwepl[0-9a-v]{7}$`).MatchString(added.HostVeth()) {
		t.Fatal("the host link is named", added.HostVeth())
	}
	bridge, hostVeth := n.Link("weave"), n.Link(added.HostVeth())
	harness.Equal(t, "the interfaces", fmt.Sprint(added.Interfaces), fmt.Sprintf("[{weave %s  1500} {%s %s  1500} {eth0 %s %s 1500}]",
		bridge.MAC, hostVeth.Name, hostVeth.MAC, p.Sh("cat /sys/class/net/eth0/address"), p.Path()))
	for i, want := range []string{"10.32.0.2/12 10.32.0.1 2", "fd00:32::2/64 fd00:32::1 2"} {
		harness.Equal(t, "an address", fmt.Sprint(added.IPs[i].Address, " ", added.IPs[i].Gateway, " ", *added.IPs[i].Interface), want)
	}
	harness.Equal(t, "the routes", fmt.Sprint(added.Routes), "[{0.0.0.0/0 10.32.0.1} {::/0 fd00:32::1}]")
	harness.Equal(t, "DNS", fmt.Sprint(added.DNS), "{[10.96.0.10] [svc]}")
	harness.Equal(t, "the host veth's bridge", hostVeth.Master, bridge.Index)
	p.Reach(p, "127.0.0.1")
}

func TestAPreviousResultIsKept(t *testing.T) {
	n := harness.NewNode(t)
	n.WriteConflist("1.0.0", `{"type": "loopback"}`, `{"type": "weave-net"}`)
	p := n.NewPod()
	n.CNITool("add", p).OK()
	n.CNITool("check", p).OK()

	added := n.Call("ADD", harness.Conf(`"prevResult": {"cniVersion": "1.1.0", "interfaces": [{"name": "net0", "sandbox": "/x"}],
		"ips": [{"address": "198.51.100.5/24", "interface": 0}], "routes": [{"dst": "203.0.113.0/24"}], "dns": {"search": ["kept"]}}`),
		n.NewPod()).OK()
	harness.Equal(t, "the result", fmt.Sprint(added.Interfaces[0].Name, added.Interfaces[3].Name, added.Address(),
		*added.IPs[0].Interface, *added.IPs[1].Interface, added.Routes, added.DNS.Search),
		"net0eth0198.51.100.5/240 3 [{203.0.113.0/24 } {0.0.0.0/0 10.32.0.1}] [kept]")
}

// A lost solicitation would be repeated after a second, and hide the fault; so none is.
func TestBothFamiliesWorkFromTheFirstPacket(t *testing.T) {
	for range 10 {
		n := harness.NewNode(t)
		outside := n.Outside()
		attach := func() *harness.Pod {
			p := n.Attach(harness.Conf(harness.DualStack))
			for _, family := range []string{"ipv4", "ipv6"} {
				p.Do(func() {
					n.Must(os.WriteFile("/proc/sys/net/"+family+"/neigh/eth0/retrans_time_ms", []byte("60000"), 0))
				})
				n.Write("/proc/sys/net/"+family+"/neigh/weave/retrans_time_ms", "60000")
			}
			return p
		}
		outside.Sh("ip route add 10.32.0.2 via %s; ip route add fd00:32::2 via %s", harness.Node4, harness.Node6)
		first := attach()
		outside.ReachPod(first) // forwarding to it takes the bridge's link-local address
		harness.Equal(t, "the source outside", first.Reach(outside, harness.Outside6), harness.Node6)
		harness.Equal(t, "the source outside", first.Reach(outside, harness.Outside4), harness.Node4)
		attach().ReachPod(first)
		first.ReachPod(attach())
		n.Self().ReachPod(attach())
	}
}

func TestTheRangeComesFromTheFirstSourceThatNamesOne(t *testing.T) {
	n := harness.NewNode(t)
	address := func(c harness.Config, env ...string) string {
		return n.Call("ADD", c, n.NewPod(), env...).OK().Address()
	}
	harness.Equal(t, "the default", address(harness.Conf(), "IPALLOC_RANGE="), "10.32.0.2/12")
	n.Write("/var/lib/weave/node.json", `{"version": 1, "range": "10.1.0.0/16"}`)
	harness.Equal(t, "from node settings", address(harness.Conf()), "10.1.0.2/16")
	harness.Equal(t, "from the variable", address(harness.Conf(), "IPALLOC_RANGE=10.2.0.0/16"), "10.2.0.2/16")
	harness.Equal(t, "from the configuration", address(harness.Conf(`"ipam": {"subnet": "10.3.0.0/16"}`), "IPALLOC_RANGE=10.2.0.0/16"),
		"10.3.0.2/16")
	harness.Equal(t, "IPv6 alone", address(harness.Conf(), "IPALLOC_RANGE=fd00:4::/64"), "fd00:4::2/64")
	n.Write("/var/lib/weave/node.json", `{"version": 2}`)
	n.Call("ADD", harness.Conf(), n.NewPod()).Fails(7, "node.json", "version 2 is newer")
}

func TestIPALLOCRANGEIsReadAsMeant(t *testing.T) {
	n := harness.NewNode(t)
	for i, value := range []string{` "10.2.0.0/16,fd00:2::/64" `, `'10.2.3.4/16, fd00:2::9/64'`} {
		harness.Equal(t, value, fmt.Sprint(n.Attach(harness.Conf(), "IPALLOC_RANGE="+value).HeldAddrs()),
			fmt.Sprintf("[10.2.0.%d fd00:2::%[1]d]", i+2))
	}
	n.Call("ADD", harness.Conf(), n.NewPod(), "IPALLOC_RANGE=10.2.0.0").Fails(7, "IPALLOC_RANGE", `"10.2.0.0"`, "like 10.2.0.0/16")
}

func TestRangeKeysHaveHostLocalsShapes(t *testing.T) {
	n := harness.NewNode(t)
	c := harness.Conf(`"ipam": {"dataDir": "/run/elsewhere", "ranges": [[
		{"subnet": "10.1.0.0/24", "rangeStart": "10.1.0.20", "rangeEnd": "10.1.0.21", "gateway": "10.1.0.254"},
		{"subnet": "10.2.0.0/30"}]]}`)
	n.Stores = append(n.Stores, "/run/elsewhere")
	pods := n.AttachAll(c, 3)
	harness.Equal(t, "the addresses", fmt.Sprint(pods[0].Addrs, pods[1].Addrs, pods[2].Addrs), "[10.1.0.20] [10.1.0.21] [10.2.0.2]")
	harness.Mentions(t, pods[0].Sh("ip route"), "default via 10.1.0.254")
	harness.Equal(t, "the source across subnets", pods[2].Reach(pods[0], "10.1.0.20"), "10.2.0.2")
	n.Call("ADD", c, n.NewPod()).Fails(11, "10.1.0.20-10.1.0.21,10.2.0.0/30", "3 of 3")
	n.Sh("test ! -e %s", harness.DataDir)
}

func TestRoutesFollowTheConfiguration(t *testing.T) {
	n := harness.NewNode(t)
	harness.Omits(t, n.Attach(harness.Conf(`"ipam": {"routes": []}`)).Sh("ip route"), "via")
	routes := n.Attach(harness.Conf(
		`"ipam": {"routes": [{"dst": "192.0.2.7/24"}, {"dst": "198.51.100.0/24", "gw": "10.32.0.99", "mtu": 1300, "priority": 7},
		{"dst": "203.0.113.0/24", "scope": 253, "table": 100}, {"dst": "::/0"}]}`)).Sh("ip route show table all")
	harness.Mentions(t, routes, "192.0.2.0/24 via 10.32.0.1", "198.51.100.0/24 via 10.32.0.99 dev eth0 metric 7 mtu 1300",
		"203.0.113.0/24 dev eth0 table 100 scope link")
	harness.Omits(t, routes, "default")
}

func TestASecondInterfaceLeavesTheFirstAlone(t *testing.T) {
	n := harness.NewNode(t)
	p, second := n.Attach(harness.Conf()), harness.Conf(`"name": "second", "bridge": "br1", "ipam": {"subnet": "10.1.0.0/24"}`)
	p.Sh("ip route delete default; ip route add default via 10.32.0.1 metric 100")
	added := n.Call("ADD", second, p, "CNI_IFNAME=net1").OK()
	harness.Equal(t, "the default route", p.Sh("ip route show default"), "default via 10.32.0.1 dev eth0 metric 100")
	n.Call("CHECK", second.After(added), p, "CNI_IFNAME=net1").OK()
	n.Call("DEL", second, p, "CNI_IFNAME=net1").OK()
	harness.Equal(t, "the addresses left", fmt.Sprint(p.HeldAddrs()), "[10.32.0.2]")
	n.WantAttached(1, 1)
}

func TestTheMTUHasItsDefaults(t *testing.T) {
	for _, c := range []struct{ setUp, key, want string }{
		{"true", "", "1500"},
		{"ip link add up0 mtu 1420 up type veth; ip route add default dev up0", "", "1420"},
		{"ip link add up0 mtu 9000 up type veth; ip -6 route add default dev up0", `"mtu": 0`, "9000"},
		{"ip link add name weave mtu 1376 type bridge", "", "1376"},
		{"ip link add up0 mtu 1420 up type veth; ip route add default dev up0", `"mtu": 1300`, "1300"},
		{`mkdir /var/lib/weave; echo '{"version": 1, "mtu": 1350}' >/var/lib/weave/node.json`, "", "1350"},
	} {
		n := harness.NewNode(t)
		n.Sh("%s", c.setUp)
		harness.Equal(t, "the pod's MTU after "+c.setUp, n.Attach(harness.Conf(c.key)).Sh("cat /sys/class/net/eth0/mtu"), c.want)
		harness.Equal(t, "the bridge's MTU after "+c.setUp, fmt.Sprint(n.Link("weave").MTU), c.want)
	}
}

func TestHairpinModeCanBeTurnedOff(t *testing.T) {
	n := harness.NewNode(t)
	for key, want := range map[string]string{"": "1", `"hairpinMode": false`: "0"} {
		hostVeth := n.Call("ADD", harness.Conf(key), n.NewPod()).OK().HostVeth()
		harness.Equal(t, "hairpin with "+key, n.Sh("cat /sys/class/net/%s/brport/hairpin_mode", hostVeth), want)
	}
}

func TestWithoutIsGatewayTheNodeDoesNotRoute(t *testing.T) {
	n := harness.NewNode(t)
	pods := n.AttachAll(harness.Conf(`"isGateway": false`), 2)
	pods[0].ReachPod(pods[1])
	harness.Equal(t, "addresses and forwarding", n.Sh("ip -4 -o address show dev weave; cat /proc/sys/net/ipv4/ip_forward"), "0")
}

func TestARequestedAddressIsAllocatedOrExplained(t *testing.T) {
	n := harness.NewNode(t)
	n.WriteConflist("1.1.0", `{"type": "weave-net", "capabilities": {"ips": true}, `+harness.DualStack+`}`)
	p := n.NewPod()
	n.CNITool("add", p, `CAP_ARGS={"ips": ["10.40.0.7/12", "fd00:32::77"]}`).OK()
	harness.Equal(t, "by runtimeConfig", fmt.Sprint(p.HeldAddrs()), "[10.40.0.7 fd00:32::77]")
	harness.Equal(t, "by args", fmt.Sprint(n.Attach(harness.Conf(`"args": {"cni": {"ips": ["10.40.0.8"]}}`)).HeldAddrs()), "[10.40.0.8]")
	harness.Equal(t, "by CNI_ARGS", fmt.Sprint(n.Attach(harness.Conf(), "CNI_ARGS=A=b=c;IP=10.40.0.9;").HeldAddrs()), "[10.40.0.9]")

	before := n.Snapshot()
	n.Call("ADD", harness.Conf(), n.NewPod(), "CNI_ARGS=IP=10.40.0.7").Fails(100, "10.40.0.7", "in use", "cnitool-")
	n.Call("ADD", harness.Conf(), n.NewPod(), "CNI_ARGS=IP=10.32.0.1").Fails(7, "CNI_ARGS", "gateway")
	n.Call("ADD", harness.Conf(`"runtimeConfig": {"ips": ["192.0.2.1"]}`), n.NewPod()).Fails(7, "runtimeConfig.ips[0]",
		"outside the range 10.32.0.0/12")
	n.WantUnchanged(before)
}

func TestARequestedMACIsSetOrExplained(t *testing.T) {
	n := harness.NewNode(t)
	mac := func(p *harness.Pod) string { return p.Sh("cat /sys/class/net/eth0/address") }
	harness.Equal(t, "by runtimeConfig", mac(n.Attach(harness.Conf(`"runtimeConfig": {"mac": "C2:00:00:00:00:01"}`))), "c2:00:00:00:00:01")
	harness.Equal(t, "by args", mac(n.Attach(harness.Conf(`"args": {"cni": {"mac": "c2:00:00:00:00:02"}}`))), "c2:00:00:00:00:02")
	harness.Equal(t, "by CNI_ARGS", mac(n.Attach(harness.Conf(), "CNI_ARGS=MAC=c2:00:00:00:00:03")), "c2:00:00:00:00:03")

	holder := n.Attach(harness.Conf())
	before := n.Snapshot()
	n.Call("ADD", harness.Conf(), n.NewPod(), "CNI_ARGS=MAC="+mac(holder)).Fails(100, "in use", holder.ID)
	n.Call("ADD", harness.Conf(), n.NewPod(), "CNI_ARGS=MAC="+n.Link("weave").MAC.String()).Fails(100, "in use by the bridge")
	n.Call("ADD", harness.Conf(`"runtimeConfig": {"mac": "01:00:5e:00:00:01"}`), n.NewPod()).Fails(7, "runtimeConfig.mac", "unicast")
	n.WantUnchanged(before)
}

func TestNetworksThatShareADataDirNeverShareAnAddress(t *testing.T) {
	n := harness.NewNode(t)
	seen := map[string]bool{}
	for i := range 5 {
		c := harness.ConfOf([]string{"weave-net", "weave-ipam"}[i%2], fmt.Sprintf(`"name": "net%d"`, i), harness.TinyRange)
		seen[n.Call("ADD", c, n.NewPod()).OK().Address()] = true
	}
	harness.Equal(t, "the number of addresses", len(seen), 5)
	n.Call("ADD", harness.Conf(`"name": "another"`, harness.TinyRange), n.NewPod()).Fails(11, "5 of 5")
}

func TestIsolatedBridgesMayReuseASubnet(t *testing.T) {
	n := harness.NewNode(t)
	for _, name := range []string{"vlan1", "vlan2"} {
		c := harness.Conf(fmt.Sprintf(`"name": %[1]q, "bridge": %[1]q, "isGateway": false, "ipam": {"dataDir": "/run/%[1]s"}`, name))
		harness.Equal(t, "the address on "+name, n.Call("ADD", c, n.NewPod()).OK().Address(), "10.32.0.2/12")
	}
}

func TestTheExamplesWork(t *testing.T) {
	n := harness.NewNode(t)
	n.Outside()
	for network, want := range map[string]string{"weave": "[10.32.0.2]", "dual-stack": "[10.64.1.0 fd00:64::2]", "lan": "[192.0.2.100]"} {
		p, dir := n.NewPod(), "NETCONFPATH="+filepath.Join(harness.Scratch, "examples")
		n.CNIToolOn(network, "add", p, dir).OK()
		harness.Equal(t, network, fmt.Sprint(p.HeldAddrs()), want)
		for _, verb := range []string{"check", "status", "del"} {
			n.CNIToolOn(network, verb, p, dir).OK()
		}
	}
	n.WantAttached(0, 0)
}
