package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

func TestWeavesStockConflistWorksUnchanged(t *testing.T) {
	for _, head := range []string{`"cniVersion": "0.3.0"`, `"cniVersion": "1.0.0", "disableCheck": true`} {
		n := newNode(t)
		outside := n.outside()
		n.write("/run/net.d/10-weave.conflist", `{`+head+`, "name": "weave", "plugins": [
			{"name": "weave", "type": "weave-net", "hairpinMode": true},
			{"type": "portmap", "capabilities": {"portMappings": true}, "snat": true}]}`)
		a, b := n.newPod(), n.newPod()
		equal(t, "the first address", n.cnitool("add", a).ok().address(), "10.32.0.2/12")
		equal(t, "the second address", n.cnitool("add", b).ok().address(), "10.32.0.3/12")
		a.sh("ping -c 1 -W 10 10.32.0.3")
		equal(t, "the source between pods", b.reach(a, "10.32.0.2"), "10.32.0.3")
		equal(t, "the source outside", a.reach(outside, outside4), node4)
		n.cnitool("del", a).ok()
		n.cnitool("del", b).ok()
		n.wantAttached(0, 0)
	}
}

func TestEveryVersionAttachesAndDetaches(t *testing.T) {
	n := newNode(t)
	var supported struct{ SupportedVersions []string }
	n.must(json.Unmarshal(n.call("VERSION", conf(), nil).ok().stdout.Bytes(), &supported))
	equal(t, "VERSION", fmt.Sprint(supported.SupportedVersions), "[0.1.0 0.2.0 0.3.0 0.3.1 0.4.0 1.0.0 1.1.0]")
	for i, version := range append(supported.SupportedVersions, "") {
		key, want := fmt.Sprintf(`"cniVersion": %q, `, version), version
		if version == "" {
			key, want = "", "0.1.0"
		}
		n.write("/run/net.d/10-weave.conf", `{`+key+`"name": "weave", "type": "weave-net", `+dualStack+`}`)
		p := n.newPod()
		added := n.cnitool("add", p).ok()
		equal(t, "the result's version", added.CNIVersion, want)
		mentions(t, added.stdout.String(), fmt.Sprintf(`"10.32.0.%d/12"`, i+2), fmt.Sprintf(`"fd00:32::%d/64"`, i+2), `"0.0.0.0/0"`, `"::/0"`)
		p.reach(n.self(), "10.32.0.1")
		if want >= "0.4.0" {
			n.cnitool("check", p).ok()
		}
		n.cnitool("del", p).ok()
		n.wantAttached(0, 0)
	}
}

func TestTheResultDescribesWhatWasMade(t *testing.T) {
	n := newNode(t)
	p := n.newPod()
	added := n.call("ADD", conf(dualStack, `"dns": {"nameservers": ["10.96.0.10"], "search": ["svc"]}`, `"unknown": [1, {}]`), p).ok()
	if !regexp.MustCompile(`^vethwepl[0-9a-v]{7}$`).MatchString(added.port()) {
		t.Fatal("the host link is named", added.port())
	}
	bridge, port := n.link("weave"), n.link(added.port())
	equal(t, "the interfaces", fmt.Sprint(added.Interfaces), fmt.Sprintf("[{weave %s  1500} {%s %s  1500} {eth0 %s %s 1500}]",
		bridge.MAC, port.Name, port.MAC, p.sh("cat /sys/class/net/eth0/address"), p.path()))
	for i, want := range []string{"10.32.0.2/12 10.32.0.1 2", "fd00:32::2/64 fd00:32::1 2"} {
		equal(t, "an address", fmt.Sprint(added.IPs[i].Address, " ", added.IPs[i].Gateway, " ", *added.IPs[i].Interface), want)
	}
	equal(t, "the routes", fmt.Sprint(added.Routes), "[{0.0.0.0/0 10.32.0.1} {::/0 fd00:32::1}]")
	equal(t, "DNS", fmt.Sprint(added.DNS), "{[10.96.0.10] [svc]}")
	equal(t, "the port's bridge", port.Master, bridge.Index)
	p.reach(p, "127.0.0.1")
}

func TestAPreviousResultIsKept(t *testing.T) {
	n := newNode(t)
	n.conflist("1.0.0", `{"type": "loopback"}`, `{"type": "weave-net"}`)
	p := n.newPod()
	n.cnitool("add", p).ok()
	n.cnitool("check", p).ok()

	added := n.call("ADD", conf(`"prevResult": {"cniVersion": "1.1.0", "interfaces": [{"name": "net0", "sandbox": "/x"}],
		"ips": [{"address": "198.51.100.5/24", "interface": 0}], "routes": [{"dst": "203.0.113.0/24"}], "dns": {"search": ["kept"]}}`), n.newPod()).ok()
	equal(t, "the result", fmt.Sprint(added.Interfaces[0].Name, added.Interfaces[3].Name, added.address(),
		*added.IPs[0].Interface, *added.IPs[1].Interface, added.Routes, added.DNS.Search),
		"net0eth0198.51.100.5/240 3 [{203.0.113.0/24 } {0.0.0.0/0 10.32.0.1}] [kept]")
}

// A lost solicitation would be repeated after a second, and hide the fault; so none is.
func TestBothFamiliesWorkFromTheFirstPacket(t *testing.T) {
	for range 10 {
		n := newNode(t)
		outside := n.outside()
		attach := func() *pod {
			p := n.attach(conf(dualStack))
			for _, family := range []string{"ipv4", "ipv6"} {
				p.do(func() {
					n.must(os.WriteFile("/proc/sys/net/"+family+"/neigh/eth0/retrans_time_ms", []byte("60000"), 0))
				})
				n.write("/proc/sys/net/"+family+"/neigh/weave/retrans_time_ms", "60000")
			}
			return p
		}
		outside.sh("ip route add 10.32.0.2 via %s; ip route add fd00:32::2 via %s", node4, node6)
		first := attach()
		outside.reachPod(first) // forwarding to it takes the bridge's link-local address
		equal(t, "the source outside", first.reach(outside, outside6), node6)
		equal(t, "the source outside", first.reach(outside, outside4), node4)
		attach().reachPod(first)
		first.reachPod(attach())
		n.self().reachPod(attach())
	}
}

func TestTheRangeComesFromTheFirstSourceThatNamesOne(t *testing.T) {
	n := newNode(t)
	address := func(c config, env ...string) string { return n.call("ADD", c, n.newPod(), env...).ok().address() }
	equal(t, "the default", address(conf(), "IPALLOC_RANGE="), "10.32.0.2/12")
	n.write("/var/lib/weave/node.json", `{"version": 1, "range": "10.1.0.0/16"}`)
	equal(t, "from node settings", address(conf()), "10.1.0.2/16")
	equal(t, "from the variable", address(conf(), "IPALLOC_RANGE=10.2.0.0/16"), "10.2.0.2/16")
	equal(t, "from the configuration", address(conf(`"ipam": {"subnet": "10.3.0.0/16"}`), "IPALLOC_RANGE=10.2.0.0/16"), "10.3.0.2/16")
	equal(t, "IPv6 alone", address(conf(), "IPALLOC_RANGE=fd00:4::/64"), "fd00:4::2/64")
	n.write("/var/lib/weave/node.json", `{"version": 2}`)
	n.call("ADD", conf(), n.newPod()).fails(7, "node.json", "version 2 is newer")
}

func TestIPALLOCRANGEIsReadAsMeant(t *testing.T) {
	n := newNode(t)
	for i, value := range []string{` "10.2.0.0/16,fd00:2::/64" `, `'10.2.3.4/16, fd00:2::9/64'`} {
		equal(t, value, fmt.Sprint(n.attach(conf(), "IPALLOC_RANGE="+value).held()), fmt.Sprintf("[10.2.0.%d fd00:2::%[1]d]", i+2))
	}
	n.call("ADD", conf(), n.newPod(), "IPALLOC_RANGE=10.2.0.0").fails(7, "IPALLOC_RANGE", `"10.2.0.0"`, "like 10.2.0.0/16")
}

func TestRangeKeysHaveHostLocalsShapes(t *testing.T) {
	n := newNode(t)
	c := conf(`"ipam": {"dataDir": "/run/elsewhere", "ranges": [[
		{"subnet": "10.1.0.0/24", "rangeStart": "10.1.0.20", "rangeEnd": "10.1.0.21", "gateway": "10.1.0.254"},
		{"subnet": "10.2.0.0/30"}]]}`)
	n.stores = append(n.stores, "/run/elsewhere")
	pods := n.attachAll(c, 3)
	equal(t, "the addresses", fmt.Sprint(pods[0].addrs, pods[1].addrs, pods[2].addrs), "[10.1.0.20] [10.1.0.21] [10.2.0.2]")
	mentions(t, pods[0].sh("ip route"), "default via 10.1.0.254")
	equal(t, "the source across subnets", pods[2].reach(pods[0], "10.1.0.20"), "10.2.0.2")
	n.call("ADD", c, n.newPod()).fails(11, "10.1.0.20-10.1.0.21,10.2.0.0/30", "3 of 3")
	n.sh("test ! -e %s", dataDir)
}

func TestRoutesFollowTheConfiguration(t *testing.T) {
	n := newNode(t)
	omits(t, n.attach(conf(`"ipam": {"routes": []}`)).sh("ip route"), "via")
	routes := n.attach(conf(`"ipam": {"routes": [{"dst": "192.0.2.7/24"}, {"dst": "198.51.100.0/24", "gw": "10.32.0.99", "mtu": 1300, "priority": 7},
		{"dst": "203.0.113.0/24", "scope": 253, "table": 100}, {"dst": "::/0"}]}`)).sh("ip route show table all")
	mentions(t, routes, "192.0.2.0/24 via 10.32.0.1", "198.51.100.0/24 via 10.32.0.99 dev eth0 metric 7 mtu 1300", "203.0.113.0/24 dev eth0 table 100 scope link")
	omits(t, routes, "default")
}

func TestASecondInterfaceLeavesTheFirstAlone(t *testing.T) {
	n := newNode(t)
	p, second := n.attach(conf()), conf(`"name": "second", "bridge": "br1", "ipam": {"subnet": "10.1.0.0/24"}`)
	p.sh("ip route delete default; ip route add default via 10.32.0.1 metric 100")
	added := n.call("ADD", second, p, "CNI_IFNAME=net1").ok()
	equal(t, "the default route", p.sh("ip route show default"), "default via 10.32.0.1 dev eth0 metric 100")
	n.call("CHECK", second.after(added), p, "CNI_IFNAME=net1").ok()
	n.call("DEL", second, p, "CNI_IFNAME=net1").ok()
	equal(t, "the addresses left", fmt.Sprint(p.held()), "[10.32.0.2]")
	n.wantAttached(1, 1)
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
		n := newNode(t)
		n.sh("%s", c.setUp)
		equal(t, "the pod's MTU after "+c.setUp, n.attach(conf(c.key)).sh("cat /sys/class/net/eth0/mtu"), c.want)
		equal(t, "the bridge's MTU after "+c.setUp, fmt.Sprint(n.link("weave").MTU), c.want)
	}
}

func TestHairpinModeCanBeTurnedOff(t *testing.T) {
	n := newNode(t)
	for key, want := range map[string]string{"": "1", `"hairpinMode": false`: "0"} {
		port := n.call("ADD", conf(key), n.newPod()).ok().port()
		equal(t, "hairpin with "+key, n.sh("cat /sys/class/net/%s/brport/hairpin_mode", port), want)
	}
}

func TestWithoutIsGatewayTheNodeDoesNotRoute(t *testing.T) {
	n := newNode(t)
	pods := n.attachAll(conf(`"isGateway": false`), 2)
	pods[0].reachPod(pods[1])
	equal(t, "addresses and forwarding", n.sh("ip -4 -o address show dev weave; cat /proc/sys/net/ipv4/ip_forward"), "0")
}

func TestARequestedAddressIsGrantedOrExplained(t *testing.T) {
	n := newNode(t)
	n.conflist("1.1.0", `{"type": "weave-net", "capabilities": {"ips": true}, `+dualStack+`}`)
	p := n.newPod()
	n.cnitool("add", p, `CAP_ARGS={"ips": ["10.40.0.7/12", "fd00:32::77"]}`).ok()
	equal(t, "by runtimeConfig", fmt.Sprint(p.held()), "[10.40.0.7 fd00:32::77]")
	equal(t, "by args", fmt.Sprint(n.attach(conf(`"args": {"cni": {"ips": ["10.40.0.8"]}}`)).held()), "[10.40.0.8]")
	equal(t, "by CNI_ARGS", fmt.Sprint(n.attach(conf(), "CNI_ARGS=A=b=c;IP=10.40.0.9;").held()), "[10.40.0.9]")

	before := n.snapshot()
	n.call("ADD", conf(), n.newPod(), "CNI_ARGS=IP=10.40.0.7").fails(100, "10.40.0.7", "in use", "cnitool-")
	n.call("ADD", conf(), n.newPod(), "CNI_ARGS=IP=10.32.0.1").fails(7, "CNI_ARGS", "gateway")
	n.call("ADD", conf(`"runtimeConfig": {"ips": ["192.0.2.1"]}`), n.newPod()).fails(7, "runtimeConfig.ips[0]", "outside the range 10.32.0.0/12")
	n.wantUnchanged(before)
}

func TestARequestedMACIsGrantedOrExplained(t *testing.T) {
	n := newNode(t)
	mac := func(p *pod) string { return p.sh("cat /sys/class/net/eth0/address") }
	equal(t, "by runtimeConfig", mac(n.attach(conf(`"runtimeConfig": {"mac": "C2:00:00:00:00:01"}`))), "c2:00:00:00:00:01")
	equal(t, "by args", mac(n.attach(conf(`"args": {"cni": {"mac": "c2:00:00:00:00:02"}}`))), "c2:00:00:00:00:02")
	equal(t, "by CNI_ARGS", mac(n.attach(conf(), "CNI_ARGS=MAC=c2:00:00:00:00:03")), "c2:00:00:00:00:03")

	holder := n.attach(conf())
	before := n.snapshot()
	n.call("ADD", conf(), n.newPod(), "CNI_ARGS=MAC="+mac(holder)).fails(100, "in use", holder.id)
	n.call("ADD", conf(), n.newPod(), "CNI_ARGS=MAC="+n.link("weave").MAC.String()).fails(100, "in use by the bridge")
	n.call("ADD", conf(`"runtimeConfig": {"mac": "01:00:5e:00:00:01"}`), n.newPod()).fails(7, "runtimeConfig.mac", "unicast")
	n.wantUnchanged(before)
}

func TestNetworksThatShareADataDirNeverShareAnAddress(t *testing.T) {
	n := newNode(t)
	seen := map[string]bool{}
	for i := range 5 {
		c := confOf([]string{"weave-net", "weave-ipam"}[i%2], fmt.Sprintf(`"name": "net%d"`, i), tinyRange)
		seen[n.call("ADD", c, n.newPod()).ok().address()] = true
	}
	equal(t, "the number of addresses", len(seen), 5)
	n.call("ADD", conf(`"name": "another"`, tinyRange), n.newPod()).fails(11, "5 of 5")
}

func TestIsolatedBridgesMayReuseASubnet(t *testing.T) {
	n := newNode(t)
	for _, name := range []string{"vlan1", "vlan2"} {
		c := conf(fmt.Sprintf(`"name": %[1]q, "bridge": %[1]q, "isGateway": false, "ipam": {"dataDir": "/run/%[1]s"}`, name))
		equal(t, "the address on "+name, n.call("ADD", c, n.newPod()).ok().address(), "10.32.0.2/12")
	}
}

func TestTheExamplesWork(t *testing.T) {
	n := newNode(t)
	n.outside()
	for network, want := range map[string]string{"weave": "[10.32.0.2]", "dual-stack": "[10.64.1.0 fd00:64::2]", "lan": "[192.0.2.100]"} {
		p, dir := n.newPod(), "NETCONFPATH="+filepath.Join(scratch, "examples")
		n.cnitoolOn(network, "add", p, dir).ok()
		equal(t, network, fmt.Sprint(p.held()), want)
		for _, verb := range []string{"check", "status", "del"} {
			n.cnitoolOn(network, verb, p, dir).ok()
		}
	}
	n.wantAttached(0, 0)
}
