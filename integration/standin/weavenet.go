package main

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
)

const (
	routerAddr = "127.0.0.1:6784"
	leaseDir   = "/run/standin/"
)

// Its router refuses to start while the main table leads into its range by another link.
const checkRoutes = `! ip route show root %s | grep -v 'dev weave '`

// The bridge "datapath" stands for Open vSwitch's.
const makeSegment = `ip link add weave mtu 1376 up type bridge; ip link add datapath mtu 1376 up type bridge nf_call_iptables 0
	ip link add vethwe-bridge mtu 1376 master weave up type veth peer name vethwe-datapath mtu 1376
	ip link set vethwe-datapath master datapath up; ip link set weave address 02:77:00:00:00:0%[3]d
	sysctl -qw net.ipv4.conf.datapath.arp_ignore=8; ip link set weave type bridge nf_call_iptables 1
	ip address add %[2]s dev weave
	iptables-restore -n <<-END
	*mangle
	-N WEAVE-CANARY
	COMMIT
	*nat
	-N WEAVE-CANARY
	-N WEAVE
	-A POSTROUTING -j WEAVE
	-A WEAVE -s %[1]s -d 224.0.0.0/4 -j RETURN
	-A WEAVE ! -s %[1]s -d %[1]s -j MASQUERADE
	-A WEAVE -s %[1]s ! -d %[1]s -j MASQUERADE
	COMMIT
	*filter
	-N WEAVE-CANARY
	-N WEAVE-NPC
	-N WEAVE-NPC-DEFAULT
	-N WEAVE-NPC-EGRESS
	-A INPUT -d 127.0.0.1/32 -p tcp --dport 6784 -m addrtype ! --src-type LOCAL -m conntrack ! --ctstate RELATED,ESTABLISHED \
		-m comment --comment "Block non-local access to Weave Net control port" -j DROP
	-A INPUT -i weave -j WEAVE-NPC-EGRESS
	-I FORWARD 1 -i weave -j WEAVE-NPC-EGRESS
	-I FORWARD 2 -o weave -j WEAVE-NPC
	-I FORWARD 3 -o weave -m state --state NEW -j NFLOG --nflog-group 86
	-I FORWARD 4 -o weave -j DROP
	-I FORWARD 5 -i weave ! -o weave -j ACCEPT
	-I FORWARD 6 -o weave -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
	-A WEAVE-NPC-EGRESS -m state --state RELATED,ESTABLISHED -j ACCEPT
	-A WEAVE-NPC -m state --state RELATED,ESTABLISHED -j ACCEPT
	-A WEAVE-NPC -d 224.0.0.0/4 -j ACCEPT
	-A WEAVE-NPC -m physdev --physdev-is-bridged --physdev-out vethwe-bridge -j ACCEPT
	-A WEAVE-NPC -m state --state NEW -j WEAVE-NPC-DEFAULT
	-A WEAVE-NPC-DEFAULT -d 10.0.0.0/8 -j ACCEPT
	COMMIT
	END`

// With gbp the kernel shares the socket with no plain VXLAN device, as it does not share Open vSwitch's.
const makeTunnel = `ip link add vxlan-6784 mtu 1376 master datapath up type vxlan id 4097 dstport 6784 gbp local %s
	for peer in %s; do bridge fdb append 00:00:00:00:00:00 dev vxlan-6784 dst $peer; done`

// With a password, these let VXLAN's port carry nothing but ESP between two peers. The stand-in has no ESP, so it carries nothing.
const demandIPsec = `iptables-restore -n <<-END
	*mangle
	-N WEAVE-IPSEC-OUT
	-N WEAVE-IPSEC-OUT-MARK
	-A OUTPUT -j WEAVE-IPSEC-OUT
	-A WEAVE-IPSEC-OUT -s %[1]s -d %[2]s -p udp --dport 6784 -j WEAVE-IPSEC-OUT-MARK
	-A WEAVE-IPSEC-OUT-MARK -j MARK --set-xmark 0x20000/0x20000
	COMMIT
	*filter
	-N WEAVE-IPSEC-IN
	-A INPUT -j WEAVE-IPSEC-IN
	-A OUTPUT ! -p esp -m policy --dir out --pol none -m mark --mark 0x20000/0x20000 -j DROP
	-A WEAVE-IPSEC-IN -s %[2]s -d %[1]s -p udp --dport 6784 -m mark ! --mark 0x20000/0x20000 -j DROP
	COMMIT
	END`

const weaveNetConflist = `{"cniVersion": "1.0.0", "name": "weave", "disableCheck": true, "plugins": [
	{"name": "weave", "type": "weave-net", "hairpinMode": true},
	{"type": "portmap", "capabilities": {"portMappings": true}, "snat": true}]}`

func startWeaveNet(self int) error {
	whole, password := netip.MustParsePrefix(cmp.Or(os.Getenv("IPALLOC_RANGE"), "10.32.0.0/12")), os.Getenv("WEAVE_PASSWORD")
	var peers []string
	for _, peer := range peersOf(self) {
		peers = append(peers, nodeAddr(peer))
	}
	if _, err := sh(checkRoutes, whole); err != nil {
		return fmt.Errorf("the range overlaps a route: %w", err)
	}
	if _, err := sh("ip link show weave"); err != nil {
		script := fmt.Sprintf(makeSegment, whole, netip.PrefixFrom(nthAddr(whole, self, 0), whole.Bits()), self)
		if password == "" {
			script += "\n" + fmt.Sprintf(makeTunnel, nodeAddr(self), strings.Join(peers, " "))
		} else {
			script += "\n" + fmt.Sprintf(demandIPsec, nodeAddr(self), strings.Join(peers, ","))
		}
		if _, err := sh("%s", script); err != nil {
			return err
		}
	}
	_, err := sh(`mkdir -p %[1]s /var/lib/weave /etc/cni/net.d %[4]s; touch /var/lib/weave/weave-netdata.db; echo %[2]d >%[1]snode
		ln -sf weave-plugin-2.9.0 %[4]sweave-net; ln -sf weave-plugin-2.9.0 %[4]sweave-ipam
		cd /etc/cni/net.d; test -e 10-weave.conflist || echo '%[3]s' >10-weave.conflist`,
		leaseDir, self, weaveNetConflist, pluginDir)
	if err = errors.Join(err, install("weave-plugin-2.9.0", "portmap", "loopback"), startSleeve(peers, password)); err != nil {
		return err
	}
	report := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"Version": "2.9.0", "Router": {"Encryption": %t, "TrustedSubnets": []}, "IPAM": {"Range": %q}}`,
			password != "", whole)
	})
	for _, address := range []string{":6783", ":6782", routerAddr} {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return err
		}
		go func() { _ = http.Serve(listener, report) }()
	}
	return nil
}

// nthAddr scatters addresses as years of borrowing would: two nodes take turns, with a gap after each round.
// The last has the upper half of the range. A node's first address is its gateway, so that one's looks like a network's address.
func nthAddr(whole netip.Prefix, self, n int) netip.Addr {
	offset := self + 16*n
	if self == maxNodes {
		offset = 1<<(31-whole.Bits()) + n
	}
	first := binary.BigEndian.Uint32(whole.Addr().AsSlice())
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, first+uint32(offset))))
}

// A pod whose name starts with "locked" stands for one that a policy isolates.
const attach = `mkdir -p %[1]s; exec 9>%[1]slock; flock 9
	for addr in %[2]s; do test -e %[1]s$addr || break; done; echo %[3]s >%[1]s$addr
	ip link add vethwepl%.7[3]s mtu 1376 master weave up type veth peer name eth0 mtu 1376 netns %[4]s
	ip link set vethwepl%.7[3]s type bridge_slave hairpin on
	nsenter --net=%[4]s sh -ec "sysctl -qw net.ipv4.conf.eth0.arp_notify=1 net.ipv4.neigh.eth0.base_reachable_time_ms=5000
		ip address add $addr/%[6]d dev eth0; ip link set eth0 up; ip route add default via %[5]s"
	if %[7]t; then iptables -w -I WEAVE-NPC-DEFAULT -d $addr -j RETURN; fi
	echo $addr`

const detach = `ip link delete vethwepl%.7[2]s 2>/dev/null || true
	for lease in $(grep -lx %[2]s %[1]s10.* || true); do
		iptables -w -D WEAVE-NPC-DEFAULT -d ${lease##*/} -j RETURN 2>/dev/null || true; rm $lease
	done`

func weaveNetPlugin(command string) error {
	router, err := net.Dial("tcp", routerAddr)
	if err != nil {
		return fmt.Errorf("the router is not running: %w", err)
	}
	defer router.Close()
	id := os.Getenv("CNI_CONTAINERID")
	if command == "DEL" {
		_, err := sh(detach, leaseDir, id)
		return err
	}
	found, err := sh(`cat %snode; ip -4 -br address show weave | awk '{print $3}'`, leaseDir)
	var self int
	var gatewayText string
	if _, scanErr := fmt.Sscan(found, &self, &gatewayText); err != nil || scanErr != nil {
		return errors.Join(err, scanErr)
	}
	gateway := netip.MustParsePrefix(gatewayText)
	var candidates []string
	for n := 1; n < 16; n++ {
		candidates = append(candidates, nthAddr(gateway.Masked(), self, n).String())
	}
	isLocked := strings.Contains(os.Getenv("CNI_ARGS"), "K8S_POD_NAME=locked")
	addr, err := sh(attach, leaseDir, strings.Join(candidates, " "), id, os.Getenv("CNI_NETNS"), gateway.Addr(), gateway.Bits(), isLocked)
	if err == nil {
		_, err = fmt.Printf(`{"cniVersion": "1.0.0", "ips": [{"address": "%s/%d", "gateway": %q}]}`, addr, gateway.Bits(), gateway.Addr())
	}
	return err
}
