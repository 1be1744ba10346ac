package integration

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	hostnode "weave-cni/internal/node"
	"weave-cni/netutil"
)

// A pod is a network namespace on a node.
type pod struct {
	n     *node
	name  string
	id    string
	addrs []netip.Addr // from its last ADD
}

func (n *node) newPod() *pod {
	p := &pod{n: n, name: fmt.Sprintf("pod%d", n.pods.Add(1))}
	p.id = "container-" + p.name
	p.create()
	return p
}

func (n *node) newPods(count int) []*pod {
	pods := make([]*pod, count)
	for i := range pods {
		pods[i] = n.newPod()
	}
	return pods
}

// self is the node's own namespace, as one end of a connection.
func (n *node) self() *pod { return &pod{n: n} }

func (p *pod) path() string { return "/run/netns/" + p.name }

func (p *pod) create() {
	p.n.write(p.path(), "")
	p.n.must(unix.Unshare(unix.CLONE_NEWNET))
	defer p.n.enter()
	p.n.must(unix.Mount("/proc/thread-self/ns/net", p.path(), "", unix.MS_BIND, ""))
}

// destroy removes the namespace with no DEL. It returns once the namespace has lost
// its last user, which may be before the kernel has removed its links.
func (p *pod) destroy() {
	p.unmount()
	p.n.kernel(func(host *hostnode.Node) {
		p.n.eventually("the namespace is dead", func() bool {
			return !slices.ContainsFunc(p.n.links(), func(l netutil.Link) bool { return p.owns(l) && !host.PeerDying(l) })
		})
	})
}

// vanish is like destroy, but returns only when the kernel has removed its links.
func (p *pod) vanish() {
	p.unmount()
	p.n.eventually("its link is gone", func() bool { return !slices.ContainsFunc(p.n.links(), p.owns) })
}

func (p *pod) owns(hostLink netutil.Link) bool { return strings.Contains(hostLink.Alias, " "+p.id+" ") }

func (p *pod) unmount() {
	p.n.enter()
	p.n.must(unix.Unmount(p.path(), unix.MNT_DETACH))
	p.n.must(os.Remove(p.path()))
}

func (p *pod) do(f func()) {
	p.n.enter()
	if p.name != "" {
		fd := p.n.open(p.path())
		p.n.must(errors.Join(unix.Setns(fd, unix.CLONE_NEWNET), unix.Close(fd)))
		defer p.n.enter()
	}
	f()
}

func (p *pod) sh(format string, args ...any) (output string) {
	p.n.t.Helper()
	return p.n.sh("ip netns exec %s sh -ec '%s'", p.name, fmt.Sprintf(format, args...))
}

// held returns the addresses that the pod really has, lo and link-local ones aside.
func (p *pod) held() (addrs []netip.Addr) {
	p.do(func() {
		all, err := net.InterfaceAddrs()
		p.n.must(err)
		for _, a := range all {
			if addr := netip.MustParsePrefix(a.String()).Addr(); addr.IsGlobalUnicast() {
				addrs = append(addrs, addr)
			}
		}
	})
	return addrs
}

// send carries one UDP datagram to server's port by way of dst, and one back.
// Neither is ever repeated. It returns the source that server saw.
func (p *pod) send(server *pod, port int, dst string, wait time.Duration) (netip.Addr, error) {
	var listener *net.UDPConn
	var client net.Conn
	var err error
	host, dstPort, mapped := strings.Cut(dst, "#")
	network := "udp6"
	if netip.MustParseAddr(host).Is4() {
		network = "udp4"
	}
	local := &net.UDPAddr{Port: port}
	if !mapped {
		local.IP = net.ParseIP(host)
	}
	server.do(func() { listener, err = net.ListenUDP(network, local) })
	p.n.must(err)
	defer listener.Close()
	if !mapped {
		dstPort = fmt.Sprint(listener.LocalAddr().(*net.UDPAddr).Port)
	}
	if p.do(func() { client, err = net.Dial(network, net.JoinHostPort(host, dstPort)) }); err != nil {
		return netip.Addr{}, err
	}
	defer client.Close()
	deadline, buffer := time.Now().Add(wait), make([]byte, 1)
	p.n.must(errors.Join(listener.SetDeadline(deadline), client.SetDeadline(deadline)))
	if _, err := client.Write(buffer); err != nil {
		return netip.Addr{}, err
	}
	_, from, err := listener.ReadFromUDPAddrPort(buffer)
	if err != nil {
		return netip.Addr{}, err
	}
	if _, err = listener.WriteToUDPAddrPort(buffer, from); err == nil {
		_, err = client.Read(buffer)
	}
	return from.Addr().Unmap(), err
}

// reach must get through to server at dst, and returns the source that server saw.
func (p *pod) reach(server *pod, dst any) string {
	p.n.t.Helper()
	return p.reachPort(server, 0, fmt.Sprint(dst))
}

// reachPort is like reach, where dst may be ADDRESS#PORT, mapped to server's port.
func (p *pod) reachPort(server *pod, port int, dst string) string {
	p.n.t.Helper()
	source, err := p.send(server, port, dst, 10*time.Second)
	if err != nil {
		p.n.t.Fatalf("%q cannot reach %q at %s: %v", p.name, server.name, dst, err)
	}
	return source.String()
}

func (p *pod) cannotReach(server *pod, dst any) {
	p.n.t.Helper()
	if _, err := p.send(server, 0, fmt.Sprint(dst), 200*time.Millisecond); err == nil {
		p.n.t.Fatalf("%q reaches %q at %s", p.name, server.name, dst)
	}
}

// reachPod must get through on every address of other.
func (p *pod) reachPod(other *pod) {
	p.n.t.Helper()
	if len(other.addrs) == 0 {
		p.n.t.Fatalf("%s has no address", other.name)
	}
	for _, addr := range other.addrs {
		p.reach(other, addr)
	}
}

// The node's uplink, and the router at its other end.
const (
	node4, outside4 = "192.0.2.1", "192.0.2.254"
	node6, outside6 = "2001:db8::1", "2001:db8::fe"
)

// outside gives the node an uplink, eth0. The router has no route to pods, so it answers them only through masquerade.
func (n *node) outside() *pod {
	n.t.Helper()
	router := n.newPod()
	n.sh(`ip link add eth0 index 1000 type veth peer name wan netns %[1]s
		echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad
		ip netns exec %[1]s sh -c 'echo 0 >/proc/sys/net/ipv6/conf/wan/accept_dad'
		ip link set eth0 up; ip -n %[1]s link set wan up
		ip address add %[2]s/24 dev eth0; ip address add %[3]s/64 dev eth0 nodad
		ip -n %[1]s address add %[4]s/24 dev wan; ip -n %[1]s address add %[5]s/64 dev wan nodad
		ip route add default via %[4]s; ip route add default via %[5]s`, router.name, node4, node6, outside4, outside6)
	n.self().reach(router, outside6)
	return router
}
